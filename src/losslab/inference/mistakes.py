"""The files in which `evaluate` shows what a model gets wrong."""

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
from losslab.inference.mistakes_chart import confusions_figure, pictures_figure, regression_figure
from losslab.inference.outputs import Outputs, Picture

log = logging.getLogger(__name__)
CLASSES_SHOWN = 12
Namer = Callable[[str], Path]  # a file's usual name -> its path
Found = dict[str, np.ndarray]  # `Outputs.columns()`
Table = dict[str, Iterable[Any]]


class ClassScore(NamedTuple):
    name: str
    precision: float | None  # None if the class was never predicted
    recall: float | None  # None if it has no sample
    samples: int


def save_mistakes(outputs: Outputs, info: DataInfo, path_of: Namer) -> None:
    found = outputs.columns()
    table: Table = {"sample": range(outputs.count)}
    if outputs.names is not None:
        kind = "line" if info.columns else "file"
        table = {kind: np.asarray(outputs.names[: outputs.count]).tolist()}
    if info.classes:
        save_class_scores(found["true"], found["predicted"], info.classes, path_of)
        columns, figure = class_mistakes(found, info.classes, outputs.pictures)
    else:
        columns, figure = value_mistakes(found, info.targets)
    table |= columns | {"loss": found["loss"]}

    table_path, figure_path = path_of("predictions.csv"), path_of("mistakes.png")
    write_text(table_path, csv_text([table]) + csv_text(zip(*table.values(), strict=True)))
    save_figure(figure, figure_path)
    log.info("%d samples: %s, %s", outputs.count, table_path, figure_path)


def class_mistakes(found: Found, classes: list[str], worst: list[Picture]) -> tuple[Table, Figure]:
    true = [classes[n] for n in found["true"]]
    predicted = [classes[n] for n in found["predicted"]]
    table: Table = {"true": true, "predicted": predicted, "probability": found["probability"]}
    wrong = (found["true"] != found["predicted"]).sum()
    title = f"{wrong:,} of {len(true):,} test samples are wrong"
    if not worst:
        return table, confusions_figure([*map(str, true)], [*map(str, predicted)], title)
    shown = [each for each in worst if each.is_wrong] or worst
    pictures = [
        (pixels.numpy(), str(true[n]), str(predicted[n]), found["probability"][n])
        for _, _, n, pixels in shown
    ]
    return table, pictures_figure(pictures, f"{title}: the {len(pictures)} with the highest loss")


def value_mistakes(found: Found, targets: list[str] | None) -> tuple[Table, Figure]:
    count = found["true"].shape[1]
    if not targets:
        targets = ["value"] if count == 1 else [f"output {n}" for n in range(count)]
    table: Table = {}
    for index, target in enumerate(targets):
        suffix = f"_{target}" if count > 1 else ""
        table |= {f"{key}{suffix}": found[key][:, index] for key in ("true", "predicted")}
    return table, regression_figure(found["true"], found["predicted"], targets)


def save_class_scores(
    true: np.ndarray, predicted: np.ndarray, classes: list[str], path_of: Namer
) -> None:
    counts = np.zeros((len(classes), len(classes)), dtype=int)  # (true, predicted)
    np.add.at(counts, (true, predicted), 1)
    rows = [[name, *row] for name, row in zip(classes, counts.tolist(), strict=True)]
    write_text(path_of("confusion.csv"), csv_text([["true \\ predicted", *classes], *rows]))
    save_figure(confusion_figure(counts, [*map(str, classes)]), path_of("confusion.png"))

    scores = [class_score(name, counts, at) for at, name in enumerate(classes)]
    header = ["class", "precision", "recall", "samples"]
    write_text(path_of("classes.csv"), csv_text([header, *scores]))

    weakest = sorted((each for each in scores if each.samples), key=lambda each: each.recall or 0)
    lines = ["precision  recall  samples  class, the lowest recall first"]
    for name, precision, recall, samples in weakest[:CLASSES_SHOWN]:
        shown = "-" if precision is None else f"{precision:.3f}"
        lines.append(f"{shown:>9}  {recall:6.3f}  {samples:7d}  {name}")
    log.info("%s", "\n".join(lines))
    log.info("all classes: %s, %s", path_of("classes.csv"), path_of("confusion.png"))


def class_score(name: str, counts: np.ndarray, at: int) -> ClassScore:
    right, predicted, samples = int(counts[at, at]), int(counts[:, at].sum()), int(counts[at].sum())
    precision = right / predicted if predicted else None
    recall = right / samples if samples else None
    return ClassScore(name, precision, recall, samples)
