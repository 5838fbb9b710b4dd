"""The files in which `evaluate` shows what a model gets wrong."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from losslab.callbacks.outputs import Outputs
from losslab.data.info import DataInfo
from losslab.files.atomic import write_text
from losslab.files.csv_output import csv_text
from losslab.plots.confusion import confusion_figure
from losslab.plots.mistakes import confusions_figure, pictures_figure, regression_figure
from losslab.plots.style import save_figure

log = logging.getLogger(__name__)
CLASSES_SHOWN = 12
Namer = Callable[[str], Path]  # a file's usual name -> its path


def save_mistakes(outputs: Outputs, info: DataInfo, path_of: Namer) -> None:
    found = outputs.columns()
    names = np.arange(outputs.count) if outputs.names is None else outputs.names[: outputs.count]
    kind = "sample" if outputs.names is None else "line" if info.columns else "file"
    table: dict[str, Iterable[Any]] = {kind: np.asarray(names).tolist()}
    if info.classes:
        true, predicted = ([info.classes[n] for n in found[key]] for key in ("true", "predicted"))
        table |= {"true": true, "predicted": predicted, "probability": found["probability"]}
        save_class_scores(found["true"], found["predicted"], info.classes, path_of)
        title = f"{(found['true'] != found['predicted']).sum():,} of {outputs.count:,} test samples are wrong"
        shown = [each for each in outputs.pictures if each[0]] or outputs.pictures
        pictures = [
            (x.numpy(), str(true[n]), str(predicted[n]), found["probability"][n])
            for *_, n, x in shown
        ]
        if pictures:
            figure = pictures_figure(
                pictures, f"{title}: the {len(pictures)} with the highest loss"
            )
        else:
            figure = confusions_figure([*map(str, true)], [*map(str, predicted)], title)
    else:
        count = found["true"].shape[1]
        targets = info.targets or (
            ["value"] if count == 1 else [f"output {n}" for n in range(count)]
        )
        for index, target in enumerate(targets):
            suffix = f"_{target}" * (count > 1)
            table |= {f"{key}{suffix}": found[key][:, index] for key in ("true", "predicted")}
        figure = regression_figure(found["true"], found["predicted"], targets)
    table["loss"] = found["loss"]
    write_text(
        path_of("predictions.csv"), csv_text([table]) + csv_text(zip(*table.values(), strict=True))
    )
    save_figure(figure, path_of("mistakes.png"))
    log.info(
        "%d samples: %s, %s", outputs.count, path_of("predictions.csv"), path_of("mistakes.png")
    )


def save_class_scores(
    true: np.ndarray, predicted: np.ndarray, classes: list[str], path_of: Namer
) -> None:
    counts = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(counts, (true, predicted), 1)
    rows = [[name, *row] for name, row in zip(classes, counts.tolist(), strict=True)]
    write_text(path_of("confusion.csv"), csv_text([["true \\ predicted", *classes], *rows]))
    save_figure(confusion_figure(counts, [*map(str, classes)]), path_of("confusion.png"))

    columns = zip(
        classes,
        counts.diagonal().tolist(),
        counts.sum(0).tolist(),
        counts.sum(1).tolist(),
        strict=True,
    )
    # Empty, and not 0, for a class that was never predicted or has no sample.
    scores = [
        (name, right / said if said else None, right / n if n else None, n)
        for name, right, said, n in columns
    ]
    write_text(
        path_of("classes.csv"), csv_text([["class", "precision", "recall", "samples"], *scores])
    )
    weakest = sorted((each for each in scores if each[3]), key=lambda each: each[2] or 0)
    lines = [
        f"{'-' if precision is None else f'{precision:.3f}':>9}  {recall:6.3f}  {n:7d}  {name}"
        for name, precision, recall, n in weakest[:CLASSES_SHOWN]
    ]
    log.info(
        "%s", "\n".join(["precision  recall  samples  class, the lowest recall first", *lines])
    )
    log.info("all classes: %s, %s", path_of("classes.csv"), path_of("confusion.png"))
