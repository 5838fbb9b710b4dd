"""What `evaluate` adds for a table: column importance, the worst rows and precision against recall."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor
from torchmetrics.functional.classification import (
    binary_average_precision,
    binary_precision_recall_curve,
)

from losslab.curves.style import legend_below, literal, new_figure, save_figure
from losslab.data.batches import Samples
from losslab.files.atomic import write_text
from losslab.files.csv_output import csv_text
from losslab.models.supervised import Supervised
from losslab.tables.data import MAX_BATCH, TableData

log = logging.getLogger(__name__)
IMPORTANCE_ROWS, SHUFFLES = 2000, 3
MAX_SHUFFLED_COLUMNS = 300  # Each column takes a pass over all columns, so the time is quadratic.
MAX_BARS, MAX_CURVES, WORST_ROWS = 20, 8, 20
LINES = ["-", "--", "-.", ":"]


@torch.no_grad()
def save_analysis(model: object, data: object, split: str, path_of: Callable[[str], Path]) -> None:
    if not (isinstance(model, Supervised) and isinstance(data, TableData)):
        return
    samples, model = data.samples(split), model.cpu().eval()
    if len(data.columns) > MAX_SHUFFLED_COLUMNS:
        log.info("Column importance is measured only up to %d columns.", MAX_SHUFFLED_COLUMNS)
    else:
        rises = dict(zip(data.columns, permutation_importance(model, samples), strict=True))
        ranked = sorted(rises.items(), key=lambda pair: -pair[1])
        write_text(path_of("importance.csv"), csv_text([("column", "loss_increase"), *ranked]))
        save_figure(importance_figure(ranked[:MAX_BARS], split), path_of("importance.png"))
        top = ", ".join(name for name, _ in ranked[:3])
        log.info("most important: %s; all in %s", top, path_of("importance.png"))
    if data.classes:
        logits = torch.cat(
            [model(samples.transform(part)) for part in samples.x.split(MAX_BATCH)]
        ).float()
        write_text(path_of("worst_rows.csv"), csv_text(worst_rows(data, samples, logits)))
        figure = precision_recall_figure(logits.softmax(1), samples.y, data.classes, split)
        save_figure(figure, path_of("precision_recall.png"))
        log.info("also: %s, %s", path_of("worst_rows.csv"), path_of("precision_recall.png"))


def permutation_importance(model: Supervised, samples: Samples) -> list[float]:
    """For each column, how much the loss rises when its values are shuffled among the rows."""
    generator = torch.Generator().manual_seed(0)
    rows = torch.randperm(len(samples), generator=generator)[:IMPORTANCE_ROWS]
    raw, y = samples.x[rows], samples.y[rows]

    def loss(x: Tensor) -> float:
        scores = model.score(model(samples.transform(x)), y)
        return float(scores["loss"] if isinstance(scores, Mapping) else scores)

    def loss_with_shuffled(index: int) -> float:
        x = raw.clone()
        x[:, index] = raw[torch.randperm(len(raw), generator=generator), index]
        return loss(x)

    plain = loss(raw)
    return [
        sum(loss_with_shuffled(index) for _ in range(SHUFFLES)) / SHUFFLES - plain
        for index in range(raw.shape[1])
    ]


def worst_rows(data: TableData, samples: Samples, logits: Tensor) -> list[list[object]]:
    """A header, and the rows with the highest loss as they stand in the file."""
    losses = F.cross_entropy(logits, samples.y, reduction="none")
    worst = losses.argsort(descending=True)[:WORST_ROWS].tolist()
    lines, file, classes = set(samples.names[worst].tolist()), data.table.file, data.classes or []
    cells = {line: row for line, row in file.data_rows() if line in lines}
    rows: list[list[object]] = [["line", "predicted", "loss", *file.header]]
    for index in worst:
        line, predicted = int(samples.names[index]), classes[int(logits[index].argmax())]
        rows.append([line, predicted, f"{losses[index]:.4g}", *cells[line]])
    return rows


def importance_figure(ranked: list[tuple[str, float]], split: str) -> Figure:
    figure = new_figure(8, 1.6 + 0.28 * len(ranked), "Which columns the model relies on")
    axes = figure.subplots()
    names, rises = zip(*ranked[::-1], strict=True)
    axes.barh(range(len(names)), rises, color="0.45")
    axes.set_yticks(range(len(names)), [literal(name, 30) for name in names])
    axes.set(xlabel=f"rise in {split} loss when the column is shuffled", ylabel="column")
    axes.margins(y=0.02)
    axes.grid(alpha=0.3, axis="x")
    return figure


def precision_recall_figure(
    probabilities: Tensor, y: Tensor, classes: list[str], split: str
) -> Figure:
    """A curve for each of the rarest classes. Of two classes, only the rarer one is drawn."""
    counts = y.bincount(minlength=len(classes)).numpy()
    rarest = [int(each) for each in np.argsort(counts, kind="stable") if counts[each]]
    figure = new_figure(7.5, 6, f"Precision against recall on {len(y):,} {split} rows")
    axes = figure.subplots()
    for position, label in enumerate(rarest[: 1 if len(classes) == 2 else MAX_CURVES]):
        scores, is_class = probabilities[:, label], (y == label).long()
        precision, recall, _ = binary_precision_recall_curve(scores, is_class)
        average = binary_average_precision(scores, is_class)
        name = f"{literal(classes[label], 20)}: average precision {average:.2f}".lstrip("_")
        line = LINES[position % len(LINES)]
        [curve] = axes.step(recall, precision, where="post", linestyle=line, label=name)
        if len(classes) == 2:
            axes.axhline(
                counts[label] / len(y), color=curve.get_color(), linestyle=":", label="guessing"
            )
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    legend_below(figure, axes, columns=2)
    return figure
