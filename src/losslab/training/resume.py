"""`resume`: continue a run from its last checkpoint, or finish a sweep, in its own folder."""

import re
import shlex
import sys
from contextlib import chdir
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from losslab.config import Config
from losslab.config.overrides import override, parse_overrides
from losslab.config.settings import DATA_PATHS, flatten
from losslab.console import program
from losslab.errors import Failure, require
from losslab.process.environment import is_rank_zero
from losslab.runs.folder import Run
from losslab.runs.lock import locked
from losslab.sweeps.folder import Sweep
from losslab.training import train
from losslab.training.outcome import Outcome
from losslab.verbs import parser_for

LENGTH = ("trainer.max_epochs", "trainer.max_steps")
SWEEP_KEYS = ("hydra.sweeper.n_trials", "hydra.sweeper.n_jobs", "hydra/launcher", "hydra.launcher")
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
    if (sweep := Sweep(Path(options.run).resolve())).plan_file.exists():
        return resume_sweep(sweep, options.overrides)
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

    from losslab.training import build
    from losslab.training.fit import fit
    from losslab.training.seen_data import build_data_for_run, check_same_data
    from losslab.training.trainers import check_trainer
    from losslab.training.weights import builds_late, load_weights, open_checkpoint

    if not is_rank_zero():
        return fit(config, run, outcome=None)

    with locked(run.path):
        # Everything that can be refused is refused here, before the folder changes.
        data = build_data_for_run(config, run)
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


def resume_sweep(sweep: Sweep, overrides: list[str]) -> None:
    """Gives the sweep's command again. Each job then finds what is left to do in its folder."""
    for each in overrides:
        allowed = each.lstrip("+").startswith(SWEEP_KEYS)
        require(allowed, f"{each}: a sweep's jobs cannot change. It takes {', '.join(SWEEP_KEYS)}")
    plan = sweep.plan()
    folder = QuotedString(str(sweep.path).replace("${", r"\${"), Quote.single).with_quotes()
    settings = plan.hydra_overrides
    if any(each.startswith("hydra/launcher=") for each in overrides):
        settings = [each for each in settings if not re.match(r"\W*hydra.launcher", each)]
    arguments = ["-m", *plan.options, *plan.overrides, *settings, *overrides]
    # Relative paths in the overrides mean what they meant then.
    with chdir(plan.directory if Path(plan.directory).is_dir() else Path()):
        sys.path.append(str(Path.cwd()))
        train.main([*arguments, f"hydra.sweep.dir={folder}"], resumed=sweep)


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
