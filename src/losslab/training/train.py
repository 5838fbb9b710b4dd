"""`train`: `main` has Hydra compose the config and call `job`, which opens the folder and fits."""

import gc
import logging
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from losslab.config import CONF, Config
from losslab.config.settings import check, resolve
from losslab.console import program, set_up_logging
from losslab.errors import Pruned, UsageError, require
from losslab.process import slurm
from losslab.process.environment import is_rank_zero
from losslab.runs.folder import Run
from losslab.runs.lock import locked
from losslab.sweeps.command import job_arguments, job_label, reported_sweep
from losslab.sweeps.folder import Sweep
from losslab.training.hydra_main import run_hydra
from losslab.training.outcome import Outcome, describe

log = logging.getLogger(__name__)
COMPARED_GROUPS = ("data", "model", "optimizer", "scheduler", "callbacks", "augment")
SETTLED = ("finished", "diverged", "pruned")  # a sweep that is resumed leaves such a job alone
errors: list[Exception] = []  # raised after Hydra returns, or it would print a line of its own


def main(arguments: list[str], resumed: Sweep | None = None) -> None:
    with reported_sweep(resumed is not None):
        run_hydra(job, arguments, resumed.conf if resumed else CONF)
        if errors:
            raise errors.pop()


def job(cfg: DictConfig) -> None:
    """One run, on any rank."""
    set_up_logging()  # a launcher may have started this process
    hydra = HydraConfig.get()
    run = Run(hydra.runtime.output_dir)
    sweep = Sweep(hydra.sweep.dir) if hydra.mode == RunMode.MULTIRUN else None
    arguments = job_arguments(sweep) if sweep else sys.argv[1:]
    command = shlex.join([program(), "train", *arguments])
    try:
        again = is_started(run, command, in_sweep=sweep is not None)
        if again and run.result().get("status") in SETTLED:
            return
        config = run.config() if again else resolve(cfg)
        with held(run, config, command, sweep, again) as outcome:
            check(config)
            from losslab.training.fit import fit  # imports torch, so as late as possible

            fit(config, run, outcome, hydra.overrides.task, *trial_callbacks(sweep))
    except Exception as error:
        if not sweep:
            errors.append(error)
        elif not run.result_file.exists():
            raise
        elif not isinstance(error, Pruned):  # the sweep's report will list it
            log.error("%s: %s", run.path, describe(error))
    finally:
        with suppress(OSError):
            run.path.rmdir()  # if it is empty: Hydra makes one for a refused run and for each rank
    if sweep:
        gc.collect()  # a trainer, its model and its data refer to one another


def is_started(run: Run, command: str, in_sweep: bool) -> bool:
    """Whether the folder holds this very job, which SLURM or a resumed sweep now starts again."""
    if not (run.config_file.exists() and (in_sweep or slurm.is_restarted())):
        return False
    earlier = run.result().get("provenance")
    return not earlier or (
        earlier["command"] == command and (in_sweep or earlier.get("job") == slurm.job_id())
    )


@contextmanager
def held(
    run: Run, config: Config, command: str, sweep: Sweep | None, again: bool
) -> Iterator[Outcome | None]:
    """On rank 0, hold the folder and record how the block ends."""
    if not is_rank_zero():
        yield None
        return
    choices = {group: HydraConfig.get().runtime.choices.get(group) for group in COMPARED_GROUPS}
    taken = f"{run.path} already holds a run: choose another folder, or use `{program()} resume`"
    require(again or not run.files(), taken)
    with locked(run.path):
        require(again or not run.files(), taken)  # again, now that nobody else can write
        run.save_config(config)
        label = job_label(sweep) if sweep else ""
        outcome = Outcome(run, config, command, choices=choices, label=label)
        try:
            with outcome.recorded():
                outcome.save("running")
                yield outcome
        except UsageError:
            if not sweep and not run.last.exists():
                run.discard()  # so that the corrected command can use the same folder
            raise


def trial_callbacks(sweep: Sweep | None) -> list[Any]:
    if not (sweep and sweep.study_file.exists() and HydraConfig.get().sweeper.pruner):
        return []
    from losslab.sweeps.search.pruning import Pruning

    return [Pruning(sweep, HydraConfig.get().job.num, HydraConfig.get().sweeper.pruner)]
