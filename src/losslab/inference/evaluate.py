"""`evaluate`: tests the best checkpoint, and leaves the files of the training as they are."""

import hashlib
import json
import logging
import math
import re
from pathlib import Path

from losslab.config import RunConfig
from losslab.config.overrides import Overrides, parse_overrides, with_overrides
from losslab.config.settings import DATA_PATHS, flatten
from losslab.errors import Failure, require
from losslab.runs.code_choice import chosen_code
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
    with chosen_code(run, options.code):
        evaluate(run, config, overrides)


def evaluate(run: Run, config: RunConfig, overrides: Overrides) -> None:
    from losslab.data.splits import SplitData
    from losslab.inference.mistakes import save_mistakes
    from losslab.inference.outputs import Outputs
    from losslab.process.speed import speed_settings
    from losslab.training import build
    from losslab.training.own_splits import check_same_split
    from losslab.training.scoring import Scorer, can_test
    from losslab.training.seen_data import build_data_for_run, check_same_data
    from losslab.training.trainers import configured_callbacks, for_this_machine

    config = for_this_machine(config, run, overrides)
    saved = run.data_info()
    if not run.best.exists():
        raise Failure(f"{run.best} is missing")
    model, data = build.build_model(config, saved), build_data_for_run(config, run)
    names_files = overrides.keys() & {"data", *DATA_PATHS} and "data.test_size" not in overrides
    with_seen = None  # The same data, if it has samples that the model has seen.
    counts = {}
    if isinstance(data, SplitData):
        data.prepare_data()
        if names_files and data.fingerprint != saved.fingerprint:
            data.test_size = 1.0  # On other files, all that the model has not seen is for testing.
            if data.pool:
                with_seen = data.with_all_for_testing()
                counts = {
                    "test/samples": len(data.splits["test"]),
                    "all/samples": len(with_seen.splits["test"]),
                }
    info = build.describe_data(config, data, saved)
    check_same_data(run, data, info, overrides)
    check_same_split(run.config(), config, data)
    nothing = "has no test_step, or no test data that it has not trained or validated on"
    require(can_test(config, model, with_seen or data), f"{run.path} {nothing}")

    outputs, metrics = Outputs(len(info.classes or ())), {}
    with speed_settings(model, config["flush_denormals"]):
        if info.has_test_set:
            callbacks = [outputs, *configured_callbacks(config).values()]
            metrics = Scorer(config, run, model, data).test(callbacks)
        if with_seen and counts["all/samples"] > counts["test/samples"]:
            log.info("The all/ scores include those samples, so they may be too good.")
            on_all = Scorer(config, run, model, with_seen).test([])
            metrics |= {
                f"all/{re.sub('^test[/_]', '', name)}": each for name, each in on_all.items()
            }
    finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
    print(json.dumps(finite | counts, indent=2))
    same_precision = config["trainer"].get("precision") == run.config()["trainer"].get("precision")
    if info.fingerprint == saved.fingerprint and same_precision and overrides.keys() <= SAME_SCORE:
        warn_if_different(metrics, run.result().get("metrics", {}))
    if outputs.count:
        # Results on other data get names of their own.
        digest = hashlib.sha256(repr(flatten(config)).encode()).hexdigest()
        tag = f"-{digest[:6]}" if overrides else ""

        def path_of(name: str) -> Path:
            return run.path / name.replace(".", f"{tag}.")

        save_mistakes(outputs, info, path_of)
        if "columns" in (info.fitted or {}):
            from losslab.tables.analysis import save_analysis

            save_analysis(model, data, "test", path_of)


def warn_if_different(metrics: dict[str, float], recorded: dict[str, float | None]) -> None:
    for name, now in metrics.items():
        then = recorded.get(name)
        if then is not None and not math.isclose(now, then, rel_tol=ROUNDING, abs_tol=1e-9):
            change = f"{name}: {now:.4g} now, {then:.4g} then"
            question = "Has the code changed, or does the score depend on the number of ranks?"
            log.warning("This does not reproduce the run's %s. %s", change, question)
            return
