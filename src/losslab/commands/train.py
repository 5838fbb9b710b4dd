"""`train`: `main` has Hydra compose the config and call `job`, which opens the folder and fits."""

import gc
import logging
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from losslab.commands.hydra_main import run_hydra
from losslab.commands.sweeps import objective, reported_sweep
from losslab.config import Config
from losslab.config.settings import check, resolve
from losslab.console import program, set_up_logging
from losslab.engine.environment import is_rank_zero
from losslab.engine.outcome import Outcome, describe
from losslab.errors import UsageError, require
from losslab.runs.folder import Run

log = logging.getLogger(__name__)
COMPARED_GROUPS = (
    "data",
    "model",
    "optimizer",
    "scheduler",
    "callbacks",
    "augment",
)  # named in a report
errors: list[Exception] = []  # raised after Hydra returns, or it would print a line of its own


def main(arguments: list[str]) -> None:
    with reported_sweep():
        run_hydra(job, arguments)
        if errors:
            raise errors.pop()


def job(cfg: DictConfig) -> float | None:
    """One run, on any rank. In a sweep, returns the monitored value for a search to optimise."""
    set_up_logging()  # a launcher may have started this process
    run = Run(HydraConfig.get().runtime.output_dir)
    in_sweep = HydraConfig.get().mode == RunMode.MULTIRUN
    try:
        config = resolve(cfg)
        with new_run(run, config, in_sweep) as outcome:
            check(config)
            from losslab.engine.fit import fit  # imports torch, so as late as possible

            fit(config, run, outcome, HydraConfig.get().overrides.task)
    except Exception as error:
        if not in_sweep:
            errors.append(error)
        elif run.result_file.exists():  # the sweep's report will list it
            log.error("%s: %s", run.path, describe(error))
        else:
            raise
    finally:
        with suppress(OSError):
            run.path.rmdir()  # if it is empty: Hydra makes one for a refused run and for each rank
    if in_sweep:
        gc.collect()  # a trainer, its model and its data refer to one another
    return objective(run) if in_sweep and is_rank_zero() else None


@contextmanager
def new_run(run: Run, config: Config, in_sweep: bool) -> Iterator[Outcome | None]:
    """On rank 0, hold the folder and record how the block ends."""
    if not is_rank_zero():
        yield None
        return
    hydra_config = HydraConfig.get()
    arguments = hydra_config.overrides.task if in_sweep else sys.argv[1:]
    command = shlex.join([program(), "train", *arguments])
    choices = {group: hydra_config.runtime.choices.get(group) for group in COMPARED_GROUPS}
    # SLURM starts a requeued job afresh, with the same folder and job number.
    job_id = os.environ.get("SLURM_JOB_ID") or os.environ.get("SUBMITIT_LOCAL_JOB_ID")
    restarted = "SLURM_RESTART_COUNT" in os.environ or "SUBMITIT_EXECUTOR" in os.environ
    requeued = restarted and run.result().get("provenance", {}).get("job", "") == job_id

    taken = f"{run.path} already holds a run: choose another folder, or use `{program()} resume`"
    require(requeued or not run.files(), taken)
    with run.locked():
        require(requeued or not run.files(), taken)  # again, now that nobody else can write
        run.save_config(config)
        outcome = Outcome(run, config, command, job=job_id, choices=choices)
        try:
            with outcome.recorded():
                outcome.save("running")
                yield outcome
        except UsageError:
            if not in_sweep and not run.last.exists():
                run.discard()  # so that the corrected command can use the same folder
            raise
