"""`evaluate`: test the best checkpoint, and leave the training's own files as they are."""

import hashlib
import json
import logging
import math

from losslab.commands.arguments import parser_for
from losslab.config.overrides import override, parse_overrides
from losslab.config.settings import flatten
from losslab.errors import require
from losslab.runs.csv_files import csv_text
from losslab.runs.files import write_text
from losslab.runs.folder import Run

log = logging.getLogger(__name__)
CHANGEABLE = (
    "data",
    "paths.data",
    "trainer.accelerator",
    "trainer.limit_test_batches",
    "trainer.precision",
)


def main(arguments: list[str]) -> None:
    options = parser_for("evaluate", takes_overrides=True).parse_args(arguments)
    run = Run.open(options.run)
    config, overrides = run.config(), parse_overrides(options.overrides)
    for key in overrides:
        usable = key in CHANGEABLE or (key.startswith("data.") and key.count(".") == 1)
        require(usable, f"{key} has no effect on evaluate, which takes data.KEY, {CHANGEABLE}")
    override(config, overrides)

    from losslab.callbacks.confusion import Confusion
    from losslab.engine import build, fit
    from losslab.plots.confusion import confusion_figure
    from losslab.plots.style import save_figure

    model, data = build.build_model(config, run.data_info()), build.build_data(config)
    info = build.describe_data(config, data, run.data_info())
    build.check_same_data(run, info, overrides)
    other_files = info.fingerprint != run.data_info().fingerprint
    if other_files and "test_size" in config["data"] and "data.test_size" not in overrides:
        config["data"]["test_size"] = 1.0  # nothing is trained on them, so test on all
        data = build.build_data(config)
    require(fit.can_test(config, model, data), f"{run.path} has no test data or no test_step")

    classes = info.classes
    confusion = Confusion(len(classes or ()))
    metrics = fit.test(config, run, model, data, confusion)
    print(json.dumps({k: v if math.isfinite(v) else None for k, v in metrics.items()}, indent=2))
    if classes and confusion.counts.any():
        # Results on other data get a name of their own.
        tag = hashlib.sha256(repr(flatten(config)).encode()).hexdigest()[:6]
        path = run.path / (f"confusion-{tag}.png" if overrides else "confusion.png")
        counts = confusion.counts.tolist()
        rows = [[name, *row] for name, row in zip(classes, counts, strict=True)]
        write_text(path.with_suffix(".csv"), csv_text([["true \\ predicted", *classes], *rows]))
        save_figure(confusion_figure(confusion.counts.numpy(), classes), path)
        log.info("confusion matrix of %d samples: %s", confusion.counts.sum(), path)
