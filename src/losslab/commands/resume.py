"""`resume`: continue a run from its last checkpoint, in its own folder."""

import shlex

from losslab.commands.arguments import parser_for
from losslab.config import Config
from losslab.config.overrides import override, parse_overrides
from losslab.config.settings import DATA_PATHS, flatten
from losslab.console import program
from losslab.engine.environment import is_rank_zero
from losslab.engine.outcome import Outcome
from losslab.errors import Failure, require
from losslab.runs.folder import Run

LENGTH = ("trainer.max_epochs", "trainer.max_steps")
# Anything else would lose to the checkpoint's state, or make the epochs incomparable.
CHANGEABLE = (
    *LENGTH,
    *DATA_PATHS,
    "checkpoint_minutes",
    "compile",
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
    run = Run.open(options.run)
    config, overrides = run.config(), parse_overrides(options.overrides)
    saved = flatten(config)
    start_over = f"To start a new run from these weights: init_from={shlex.quote(options.run)}"
    for key, value in overrides.items():
        known = key in saved or key in config or key == "trainer.max_time"
        require(known, f"{key} is not in {run.config_file}")
        same = key in saved and saved[key] == value
        require(key in CHANGEABLE or same, f"{key} cannot change on resume. {start_over}")
    override(config, overrides)

    from losslab.engine import build
    from losslab.engine.fit import fit
    from losslab.engine.recall import check_same_data, recalled_data
    from losslab.engine.trainers import check_trainer
    from losslab.engine.weights import builds_late, load_weights, open_checkpoint

    if not is_rank_zero():
        return fit(config, run, outcome=None)

    with run.locked():
        # Everything that can be refused is refused here, before the folder changes.
        data = recalled_data(config, run)
        info = build.describe_data(config, data, run.data_info())
        check_same_data(run, data, info, overrides)
        check_trainer(config)
        if run.last.exists() or run.best.exists():
            checkpoint = open_checkpoint(run, run.last)
            if not builds_late(model := build.build_model(config, info)):
                load_weights(model, checkpoint, run.last)
            if len(run.history()) < checkpoint["callbacks"]["History"]["rows"]:
                raise Failure(f"{run.history_file} lacks rows that {run.last} has")
            for key in LENGTH:
                if key in overrides and overrides[key] != saved[key]:
                    check_length(key, config, checkpoint, start_over)
            del checkpoint, model

        outcome = Outcome(run, config, shlex.join([program(), "resume", *arguments]))
        with outcome.recorded():
            fit(config, run, outcome)


def check_length(key: str, config: Config, checkpoint: Config, start_over: str) -> None:
    done = checkpoint["epoch"] + 1 if key == LENGTH[0] else checkpoint["global_step"]
    limit = flatten(config)[key]
    require(limit in (-1, None) or limit >= done, f"{key}={limit}, but the run is at {done}")
    callbacks = list(checkpoint["callbacks"].values())
    # Past their length, cosine climbs again and one-cycle raises.
    schedules = [*checkpoint["lr_schedulers"], *(state.get("scheduler", {}) for state in callbacks)]
    tied = any(state.keys() & {"T_max", "total_steps"} for state in schedules)
    require(not tied, f"{key} cannot change: the schedule is tied to the length. {start_over}")
    stopped = checkpoint["resume"]["stopped"]
    require(not stopped, f"{key} has no effect: early stopping ended this run. {start_over}")
