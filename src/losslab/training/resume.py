"""`resume`: continues a run from its last checkpoint, in its own folder."""

import shlex
from typing import TYPE_CHECKING

from losslab.config import RunConfig
from losslab.config.overrides import Overrides, parse_overrides, with_overrides
from losslab.config.settings import DATA_PATHS, flatten
from losslab.console import program
from losslab.curves.history import Monitor
from losslab.errors import Failure, require
from losslab.process.environment import is_rank_zero
from losslab.runs.folder import Run
from losslab.runs.lock import locked
from losslab.training.outcome import Outcome
from losslab.verbs import parser_for

if TYPE_CHECKING:
    from losslab.runs.checkpoint_files import Checkpoint

LENGTH_KEYS = ("trainer.max_epochs", "trainer.max_steps")
# A change to any other key would be undone by the checkpoint, or make the rows incomparable.
CHANGEABLE = (
    *LENGTH_KEYS,
    *DATA_PATHS,
    "checkpoint_minutes",
    "compile",
    "flush_denormals",
    "test",
    "paths.data",
    "data.cache_mb",
    "data.num_workers",
    "trainer.accelerator",
    "trainer.check_val_every_n_epoch",
    "trainer.gradient_clip_val",
    "trainer.limit_test_batches",
    "trainer.max_time",
    "trainer.num_sanity_val_steps",
)


def main(arguments: list[str]) -> None:
    options = parser_for("resume", takes_overrides=True).parse_args(arguments)
    run, overrides = Run.open(options.run), parse_overrides(options.overrides)
    check_overrides(run, overrides)
    config = with_overrides(run.config(), overrides)

    from losslab.training.fit import fit  # This imports torch, so a bad override fails sooner.
    from losslab.training.trainers import for_this_machine

    if not is_rank_zero():
        fit(config, run, outcome=None)
        return
    with locked(run.path):
        here = for_this_machine(config, run, overrides)
        check_resumable(here, run, overrides)
        outcome = Outcome(run, config, shlex.join([program(), "resume", *arguments]))
        with outcome.recording_errors():
            outcome.finish(fit(here, run, outcome))


def how_to_start_over(run: Run) -> str:
    return f"To start a new run from these weights: init_from={shlex.quote(str(run.path))}"


def check_overrides(run: Run, overrides: Overrides) -> None:
    config = run.config()
    saved = flatten(config)
    for key, value in overrides.items():
        is_known = key in saved or key in config or key == "trainer.max_time"
        require(is_known, f"{key} is not in {run.config_file}")
        is_allowed = key in CHANGEABLE or (key in saved and saved[key] == value)
        require(is_allowed, f"{key} cannot change on resume. {how_to_start_over(run)}")


def check_resumable(config: RunConfig, run: Run, overrides: Overrides) -> None:
    """Refuses whatever can be refused before anything in the folder changes."""
    from losslab.training import build, weights
    from losslab.training.seen_data import build_data_for_run, check_same_data, check_same_samples
    from losslab.training.trainers import make_trainer

    has_checkpoint = run.last.exists() or run.best.exists()
    # The first row is written just before the first checkpoint, so it alone may be trained again.
    has_results = run.result().get("status") == "finished" or len(run.history()) > 1
    require(
        has_checkpoint or not has_results,
        f"{run.last} is missing, and training from the start would overwrite the run's results",
    )
    data = build_data_for_run(config, run)
    info = build.describe_data(config, data, run.data_info())
    check_same_data(run, data, info, overrides)
    check_same_samples(run, data)
    make_trainer(config["trainer"], logger=False, enable_checkpointing=False)
    if not has_checkpoint:
        return
    checkpoint, model = weights.open_checkpoint(run, run.last), build.build_model(config, info)
    if not weights.may_add_layers(model):
        weights.load_weights(model, checkpoint, run.last)
    if len(run.history()) < (rows := checkpoint["callbacks"]["History"]["rows"]):
        raise Failure(f"{run.history_file} lacks rows that {run.last} has")
    best = Monitor(**config["monitor"]).best(run.history()[:rows])
    if best and best["step"] != checkpoint["global_step"] and not run.best.exists():
        raise Failure(f"{run.best} is missing, and {run.last.name} has other weights")
    saved = flatten(run.config())
    for key in LENGTH_KEYS:
        if key in overrides and overrides[key] != saved[key]:
            check_new_length(key, overrides[key], checkpoint, how_to_start_over(run))


def check_new_length(key: str, limit: int | None, checkpoint: "Checkpoint", advice: str) -> None:
    done = checkpoint["epoch"] + 1 if key == "trainer.max_epochs" else checkpoint["global_step"]
    require(
        limit is None or limit == -1 or limit >= done, f"{key}={limit}, but the run is at {done}"
    )
    # Past its planned length, a cosine schedule climbs again and a one-cycle schedule raises.
    of_callbacks = (state.get("scheduler", {}) for state in checkpoint["callbacks"].values())
    schedules = [*checkpoint["lr_schedulers"], *of_callbacks]
    is_tied = any(state.keys() & {"T_max", "total_steps"} for state in schedules)
    require(not is_tied, f"{key} cannot change: the schedule is tied to the length. {advice}")
    has_stopped = checkpoint["resume"]["stopped"]
    require(not has_stopped, f"{key} has no effect: early stopping ended this run. {advice}")
