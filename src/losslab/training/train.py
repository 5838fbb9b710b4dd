"""`train`: Hydra composes the config, and `train_in_folder` claims the run's folder and fits."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig

from losslab.config import RunConfig
from losslab.config.overrides import with_overrides
from losslab.config.settings import check_config, resolve
from losslab.console import program
from losslab.errors import UsageError, require
from losslab.process import slurm
from losslab.process.environment import is_rank_zero
from losslab.runs.code_choice import chosen_code, latest_code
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
    if arguments[:1] == ["--repeat"]:
        return repeat(arguments)
    return run_single_job(lambda cfg: train(cfg, arguments), arguments)


def repeat(arguments: list[str]) -> Run | None:
    """`train --repeat RUN` trains with that run's config and code, in a new folder."""
    is_valid = len(arguments) > 1 and all(each.startswith("hydra.run.") for each in arguments[2:])
    require(is_valid, "--repeat takes a run, and no override but hydra.run.dir")
    earlier = Run.open(arguments[1])
    name = str(earlier.config()["name"]).replace("${", r"\${")
    overrides = [f"name={QuotedString(name, Quote.single).with_quotes()}", *arguments[2:]]
    with chosen_code(earlier, "run" if latest_code(earlier) else None):
        return run_single_job(lambda cfg: train(cfg, arguments, repeats=earlier), overrides)


def train(
    cfg: DictConfig,
    arguments: list[str],
    sweep_label: str | None = None,
    callbacks: Sequence["Callback"] = (),
    overrides: dict[str, Any] | None = None,
    repeats: Run | None = None,
) -> Run:
    """Trains one run in the folder that Hydra has made. A sweep calls this for each of its jobs."""
    run = Run(HydraConfig.get().runtime.output_dir)
    command = shlex.join([program(), "train", *arguments])
    choices = {group: HydraConfig.get().runtime.choices.get(group) for group in COMPARED_GROUPS}
    try:
        is_new = not is_restart(run, command, in_sweep=sweep_label is not None)
        if not is_new and run.result().get("status") in FINAL_STATUSES:
            return run
        if repeats:
            config = with_overrides(repeats.config(), {})
            choices = repeats.result().get("provenance", {}).get("choices", {})
        else:
            config = resolve(cfg) if is_new else run.config()
        config = with_overrides(config, overrides) if overrides else config
        train_in_folder(config, run, command, choices, sweep_label, callbacks, is_new)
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
    choices: dict[str, str | None],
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
    has_code = is_new and run.code_folder(1).exists()
    require(not has_code, f"{run.code_folder(1)} would be overwritten: choose another run folder")
    outcome = None
    try:
        with locked(run.path):
            require(not (is_new and run.files()), taken)  # Another process may have been quicker.
            if is_new:
                run.save_config(config)
            elif run.history():
                check_resumable(config, run, {})
            outcome = Outcome(run, config, command, choices=choices, label=sweep_label or "")
            with outcome.recording_errors():
                outcome.save("running")
                outcome.finish(check_and_fit(outcome))
    except UsageError:
        if outcome and is_new and sweep_label is None and not run.last.exists():
            outcome.release_files()
            run.discard()  # The corrected command can then use the same folder.
        raise
