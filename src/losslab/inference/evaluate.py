"""`evaluate`: tests the best checkpoint, and leaves the files of the training as they are."""

import hashlib
import json
import logging
import math

from losslab.config.overrides import parse_overrides, with_overrides
from losslab.config.settings import DATA_PATHS, flatten
from losslab.errors import Failure, require
from losslab.runs.folder import Run
from losslab.verbs import parser_for

log = logging.getLogger(__name__)
CHANGEABLE = (
    "data",
    "paths.data",
    "trainer.accelerator",
    "trainer.limit_test_batches",
    "trainer.precision",
)
# These overrides should leave the score as it was.
SAME_SCORE = {"paths.data", "data.num_workers", "trainer.accelerator", *DATA_PATHS}
ROUNDING = 2e-3  # Another device or number of threads can change a score by this fraction.


def main(arguments: list[str]) -> None:
    options = parser_for("evaluate", takes_overrides=True).parse_args(arguments)
    run = Run.open(options.run)
    overrides = parse_overrides(options.overrides)
    for key in overrides:
        usable = key in CHANGEABLE or (key.startswith("data.") and key.count(".") == 1)
        require(usable, f"{key} has no effect on evaluate, which takes data.KEY, {CHANGEABLE}")
    config = with_overrides(run.config(), overrides)

    from losslab.data.splits import SplitData
    from losslab.inference.mistakes import save_mistakes
    from losslab.inference.outputs import Outputs
    from losslab.process.speed import speed_settings
    from losslab.training import build
    from losslab.training.own_splits import check_same_split
    from losslab.training.scoring import Scorer, can_test
    from losslab.training.seen_data import build_data_for_run, check_same_data
    from losslab.training.trainers import configured_callbacks

    saved = run.data_info()
    if not run.best.exists():
        raise Failure(f"{run.best} is missing")
    model, data = build.build_model(config, saved), build_data_for_run(config, run)
    # On other files, all that the model has not seen is for testing.
    other_files = overrides.keys() & {"data", *DATA_PATHS} and "data.test_size" not in overrides
    if isinstance(data, SplitData):
        data.prepare_data()
        if other_files and data.fingerprint != saved.fingerprint:
            data.test_size = 1.0
    info = build.describe_data(config, data, saved)
    check_same_data(run, data, info, overrides)
    check_same_split(run.config(), config, data)
    nothing = "has no test_step, or no test data that it has not trained or validated on"
    require(can_test(config, model, data), f"{run.path} {nothing}")

    outputs = Outputs(len(info.classes or ()))
    callbacks = [outputs, *configured_callbacks(config).values()]
    with speed_settings(model, config["flush_denormals"]):
        metrics = Scorer(config, run, model, data).test(callbacks)
    print(json.dumps({k: v if math.isfinite(v) else None for k, v in metrics.items()}, indent=2))
    if info.fingerprint == saved.fingerprint and overrides.keys() <= SAME_SCORE:
        warn_if_different(metrics, run.result().get("metrics", {}))
    if outputs.count:
        # Results on other data get names of their own.
        digest = hashlib.sha256(repr(flatten(config)).encode()).hexdigest()
        tag = f"-{digest[:6]}" if overrides else ""
        save_mistakes(outputs, info, lambda name: run.path / name.replace(".", f"{tag}."))


def warn_if_different(metrics: dict[str, float], recorded: dict[str, float | None]) -> None:
    for name, now in metrics.items():
        then = recorded.get(name)
        if then is not None and not math.isclose(now, then, rel_tol=ROUNDING, abs_tol=1e-9):
            change = f"{name}: {now:.4g} now, {then:.4g} then"
            question = "Has the code changed, or does the score depend on the number of ranks?"
            log.warning("This does not reproduce the run's %s. %s", change, question)
            return
