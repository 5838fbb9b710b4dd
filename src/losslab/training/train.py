"""`train`: Hydra composes the config, and `train_in_folder` claims the run's folder and fits."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from losslab.config import RunConfig
from losslab.config.overrides import with_overrides
from losslab.config.settings import check_config, resolve
from losslab.console import program
from losslab.errors import UsageError, require
from losslab.process import slurm
from losslab.process.environment import is_rank_zero
from losslab.runs.folder import Run
from losslab.runs.lock import locked
from losslab.training.hydra_main import run_single_job
from losslab.training.outcome import FitResult, Outcome
from losslab.training.resume import check_resumable

if TYPE_CHECKING:
    from pytorch_lightning import Callback

COMPARED_GROUPS = ("data", "model", "optimizer", "scheduler", "callbacks", "augment")
FINAL_STATUSES = ("finished", "diverged", "pruned")  # Starting such a run again would do nothing.


def main(arguments: list[str]) -> Run | None:
    return run_single_job(lambda cfg: train(cfg, arguments), arguments)


def train(
    cfg: DictConfig,
    arguments: list[str],
    sweep_label: str | None = None,
    callbacks: Sequence["Callback"] = (),
    overrides: dict[str, Any] | None = None,
) -> Run:
    """Trains one run in the folder that Hydra has made. A sweep calls this for each of its jobs."""
    run = Run(HydraConfig.get().runtime.output_dir)
    command = shlex.join([program(), "train", *arguments])
    try:
        if is_restart(run, command, in_sweep=sweep_label is not None):
            if run.result().get("status") not in FINAL_STATUSES:
                config = with_overrides(run.config(), overrides) if overrides else run.config()
                train_in_folder(config, run, command, sweep_label, callbacks, is_new=False)
        else:
            config = with_overrides(resolve(cfg), overrides) if overrides else resolve(cfg)
            train_in_folder(config, run, command, sweep_label, callbacks, is_new=True)
    finally:
        # Hydra also makes a folder for a run that is refused, and for each rank under torchrun.
        with suppress(OSError):
            run.path.rmdir()  # This fails unless the folder is empty.
    return run


def is_restart(run: Run, command: str, in_sweep: bool) -> bool:
    """Whether the folder holds this very job, which SLURM or a resumed sweep is starting again."""
    if not (run.config_file.exists() and (in_sweep or slurm.is_restarted())):
        return False
    if not (earlier := run.result().get("provenance")):
        return True
    return earlier["command"] == command and (in_sweep or earlier.get("job") == slurm.job_id())


def train_in_folder(
    config: RunConfig,
    run: Run,
    command: str,
    sweep_label: str | None,
    callbacks: Sequence["Callback"],
    is_new: bool,
) -> None:
    hydra = HydraConfig.get()

    def check_and_fit(outcome: Outcome | None) -> FitResult:
        check_config(config)
        from losslab.training.fit import fit  # This imports torch, so a bad config fails sooner.

        return fit(config, run, outcome, hydra.overrides.task, callbacks)

    if not is_rank_zero():  # Only rank 0 writes to the folder.
        check_and_fit(outcome=None)
        return

    taken = f"{run.path} already holds a run: choose another folder, or use `{program()} resume`"
    require(not (is_new and run.files()), taken)
    outcome = None
    try:
        with locked(run.path):
            require(not (is_new and run.files()), taken)  # Another process may have been quicker.
            if is_new:
                run.save_config(config)
            elif run.history():
                check_resumable(config, run, {})
            choices = {group: hydra.runtime.choices.get(group) for group in COMPARED_GROUPS}
            outcome = Outcome(run, config, command, choices=choices, label=sweep_label or "")
            with outcome.recording_errors():
                outcome.save("running")
                outcome.finish(check_and_fit(outcome))
    except UsageError:
        if outcome and sweep_label is None and not run.last.exists():
            outcome.release_files()
            run.discard()  # The corrected command can then use the same folder.
        raise
