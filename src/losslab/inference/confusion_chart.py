"""The confusion matrix."""

import numpy as np
from matplotlib.figure import Figure

from losslab.curves.style import literal, new_figure

MAX_NAMED, MAX_COUNTED = 50, 20  # with more classes, their names and the cells' counts do not fit
SHORT_NAME = 3  # longer ones are turned upright
DARK = 0.6  # the share from which a cell needs white text


def confusion_figure(counts: np.ndarray, classes: list[str]) -> Figure:
    accuracy = counts.trace() / counts.sum()
    side = min(12, max(5, 2.5 + 0.45 * len(classes)))
    figure = new_figure(side + 1.5, side, f"{counts.sum():,} test samples, {accuracy:.2%} right")
    axes = figure.subplots()
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    image = axes.imshow(shares, cmap="Greens", vmin=0, vmax=1)
    figure.colorbar(image, label="share of true class")
    axes.set(xlabel="predicted class", ylabel="true class")
    if len(classes) <= MAX_NAMED:
        names = [literal(name, 24) for name in classes]
        rotation = 90 if max(map(len, names)) > SHORT_NAME else 0
        axes.set_xticks(range(len(names)), names, rotation=rotation)
        axes.set_yticks(range(len(names)), names)
    if len(classes) <= MAX_COUNTED:
        for row, column in zip(*counts.nonzero(), strict=True):
            colour = "white" if shares[row, column] > DARK else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
    return figure
