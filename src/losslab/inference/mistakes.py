"""Writes the tables and figures in which `losslab evaluate` shows what a model gets wrong."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from losslab.curves.style import save_figure
from losslab.data.info import DataInfo
from losslab.files.atomic import write_text
from losslab.files.csv_output import csv_text
from losslab.inference.confusion_chart import confusion_figure
from losslab.inference.mistakes_chart import confusions_figure, images_figure, regression_figure
from losslab.inference.outputs import Outputs, ScoredImage

log = logging.getLogger(__name__)
CLASSES_SHOWN = 12
PathOf = Callable[[str], Path]  # maps a file name, such as "mistakes.png", to its output path
Results = dict[str, np.ndarray]  # the result of `Outputs.columns()`
Table = dict[str, Iterable[Any]]


class ClassScore(NamedTuple):
    name: str
    precision: float | None  # None if the class was never predicted
    recall: float | None  # None if the class has no samples
    samples: int


def save_mistakes(outputs: Outputs, info: DataInfo, path_of: PathOf) -> None:
    results = outputs.columns()
    table: Table = {"sample": range(outputs.count)}
    if outputs.names is not None:
        kind = "line" if info.columns else "file"
        table = {kind: np.asarray(outputs.names[: outputs.count]).tolist()}
    if info.classes:
        save_class_scores(results["true"], results["predicted"], info.classes, path_of)
        columns, figure = classification_mistakes(results, info.classes, outputs.images)
    else:
        columns, figure = regression_mistakes(results, info.targets)
    table |= columns | {"loss": results["loss"]}

    table_path, figure_path = path_of("predictions.csv"), path_of("mistakes.png")
    write_text(table_path, csv_text([table]) + csv_text(zip(*table.values(), strict=True)))
    save_figure(figure, figure_path)
    log.info("%d samples: %s, %s", outputs.count, table_path, figure_path)


def classification_mistakes(
    results: Results, classes: list[str], worst: list[ScoredImage]
) -> tuple[Table, Figure]:
    """The columns of predictions.csv and the mistakes figure, for a classifier."""
    true = [classes[n] for n in results["true"]]
    predicted = [classes[n] for n in results["predicted"]]
    table: Table = {"true": true, "predicted": predicted, "probability": results["probability"]}
    wrong = (results["true"] != results["predicted"]).sum()
    title = f"{wrong:,} of {len(true):,} test samples are wrong"
    if not worst:
        return table, confusions_figure([*map(str, true)], [*map(str, predicted)], title)
    shown = [each for each in worst if each.is_wrong] or worst
    images = [
        (pixels.numpy(), str(true[n]), str(predicted[n]), results["probability"][n])
        for _, _, n, pixels in shown
    ]
    return table, images_figure(images, f"{title}: the {len(images)} with the highest loss")


def regression_mistakes(results: Results, targets: list[str] | None) -> tuple[Table, Figure]:
    """The columns of predictions.csv and the mistakes figure, for a regressor."""
    count = results["true"].shape[1]
    if not targets:
        targets = ["value"] if count == 1 else [f"output {n}" for n in range(count)]
    table: Table = {}
    for index, target in enumerate(targets):
        suffix = f"_{target}" if count > 1 else ""
        table |= {f"{key}{suffix}": results[key][:, index] for key in ("true", "predicted")}
    return table, regression_figure(results["true"], results["predicted"], targets)


def save_class_scores(
    true: np.ndarray, predicted: np.ndarray, classes: list[str], path_of: PathOf
) -> None:
    """Saves the confusion matrix and per-class precision and recall, and logs the worst classes."""
    counts = np.zeros((len(classes), len(classes)), dtype=int)  # (true, predicted)
    np.add.at(counts, (true, predicted), 1)
    rows = [[name, *row] for name, row in zip(classes, counts.tolist(), strict=True)]
    write_text(path_of("confusion.csv"), csv_text([["true \\ predicted", *classes], *rows]))
    save_figure(confusion_figure(counts, [*map(str, classes)]), path_of("confusion.png"))

    scores = [class_score(name, counts, index) for index, name in enumerate(classes)]
    header = ["class", "precision", "recall", "samples"]
    write_text(path_of("classes.csv"), csv_text([header, *scores]))

    weakest = sorted((each for each in scores if each.samples), key=lambda each: each.recall or 0)
    lines = ["precision  recall  samples  class, the lowest recall first"]
    for name, precision, recall, samples in weakest[:CLASSES_SHOWN]:
        shown = "-" if precision is None else f"{precision:.3f}"
        lines.append(f"{shown:>9}  {recall:6.3f}  {samples:7d}  {name}")
    log.info("%s", "\n".join(lines))
    log.info("all classes: %s, %s", path_of("classes.csv"), path_of("confusion.png"))


def class_score(name: str, counts: np.ndarray, index: int) -> ClassScore:
    correct = int(counts[index, index])
    predicted, samples = int(counts[:, index].sum()), int(counts[index].sum())
    precision = correct / predicted if predicted else None
    recall = correct / samples if samples else None
    return ClassScore(name, precision, recall, samples)
