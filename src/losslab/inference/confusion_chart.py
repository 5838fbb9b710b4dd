"""Draws the confusion matrix."""

import numpy as np
from matplotlib.figure import Figure

from losslab.curves.style import literal, new_figure

MAX_CLASSES_WITH_NAMES = 50  # With more classes, the tick labels do not fit.
MAX_CLASSES_WITH_COUNTS = 20  # With more classes, the counts do not fit in the cells.
MAX_HORIZONTAL_NAME = 3  # Class names with more characters are rotated on the x axis.
DARK_CELL = 0.6  # A cell with a higher fraction is dark enough to need white text.


def confusion_figure(counts: np.ndarray, classes: list[str]) -> Figure:
    accuracy = counts.trace() / counts.sum()
    side = min(12, max(5, 2.5 + 0.45 * len(classes)))
    figure = new_figure(side + 1.5, side, f"{counts.sum():,} test samples, accuracy {accuracy:.2%}")
    axes = figure.subplots()
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
    image = axes.imshow(fractions, cmap="Greens", vmin=0, vmax=1)
    figure.colorbar(image, label="fraction of true class")
    axes.set(xlabel="predicted class", ylabel="true class")
    if len(classes) <= MAX_CLASSES_WITH_NAMES:
        names = [literal(name, 24) for name in classes]
        rotation = 90 if max(map(len, names)) > MAX_HORIZONTAL_NAME else 0
        axes.set_xticks(range(len(names)), names, rotation=rotation)
        axes.set_yticks(range(len(names)), names)
    if len(classes) <= MAX_CLASSES_WITH_COUNTS:
        for row, column in zip(*counts.nonzero(), strict=True):
            colour = "white" if fractions[row, column] > DARK_CELL else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
    return figure
