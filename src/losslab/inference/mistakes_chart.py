"""Draws mistakes.png: the worst images, the most common confusions, or predicted against true."""

import math
from collections import Counter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from losslab.curves.style import drawable, legend_below, literal, new_figure

IMAGE_COLUMNS, TARGET_COLUMNS = 6, 3
MAX_CONFUSIONS, MAX_TARGETS, MAX_POINTS, WORST_POINTS = 15, 6, 5000, 10


def images_figure(images: list[tuple[np.ndarray, str, str, float]], title: str) -> Figure:
    """A grid of images, each captioned with its true and predicted class.

    An entry is (pixels, true class, predicted class, predicted probability), where the pixels have
    the shape (channels, height, width).
    """
    columns = min(IMAGE_COLUMNS, max(3, len(images)))
    rows = math.ceil(len(images) / columns)
    figure = new_figure(2.1 * columns, 2.3 * rows + 0.4, title)
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    # All images use one brightness scale, which also makes normalised pixels viewable.
    low = min(0, *(pixels.min() for pixels, *_ in images))
    high = max(1, *(pixels.max() for pixels, *_ in images))
    for axes, (pixels, true, predicted, probability) in zip(panels, images, strict=False):
        shown = (pixels.transpose(1, 2, 0) - low) / (high - low)
        axes.imshow(shown[..., 0] if len(pixels) == 1 else shown, cmap="gray", vmin=0, vmax=1)
        caption = f"true: {literal(true, 22)}\n{probability:.0%} for {literal(predicted, 18)}"
        axes.set_title(caption, fontsize=9)
    for axes in panels:
        axes.set_axis_off()
    return figure


def confusions_figure(true: list[str], predicted: list[str], title: str) -> Figure:
    """A bar chart of the most common pairs of a true class and a wrong prediction."""
    pairs = Counter(pair for pair in zip(true, predicted, strict=True) if pair[0] != pair[1])
    commonest = pairs.most_common(MAX_CONFUSIONS)[::-1]
    figure = new_figure(9, 2 + 0.3 * len(commonest), title)
    axes = figure.subplots()
    names = [f"{literal(a, 28)}, predicted as {literal(b, 28)}" for (a, b), _ in commonest]
    axes.bar_label(axes.barh(range(len(names)), [n for _, n in commonest], color="0.45"), padding=3)
    axes.set_yticks(range(len(names)), names)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.margins(x=0.08, y=0.02)
    axes.set(xlabel="test samples", ylabel="most common mistakes" if names else "no mistakes")
    return figure


def regression_figure(true: np.ndarray, predicted: np.ndarray, names: list[str]) -> Figure:
    """Predicted against true values, with a panel per target. The arrays are (samples, targets)."""
    count = min(len(names), MAX_TARGETS)
    rows, columns = math.ceil(count / TARGET_COLUMNS), min(count, TARGET_COLUMNS)
    title = f"{len(true):,} test samples"
    if count < len(names):
        title += f", {count} of {len(names)} targets"
    figure = new_figure(max(6, 4.6 * columns), 4.8 * rows + 0.6, title)
    for index, name in enumerate(names[:count]):
        axes = figure.add_subplot(rows, columns, index + 1)
        draw_target(axes, true[:, index], predicted[:, index], literal(name, 40))
    legend_below(figure, axes, columns=3)
    return figure


def draw_target(axes: Axes, true: np.ndarray, predicted: np.ndarray, name: str) -> None:
    x, y = drawable(true), drawable(predicted)
    subset = slice(None, None, math.ceil(len(x) / MAX_POINTS))
    worst = np.abs(x - y).argsort()[-WORST_POINTS:]
    axes.scatter(x[subset], y[subset], s=10, color="0.3", alpha=0.4, linewidths=0, label="a sample")
    axes.scatter(x[worst], y[worst], s=45, marker="x", color="#e69f00", label="largest errors")
    axes.axline((x[0], x[0]), slope=1, color="black", linewidth=1, label="no error")
    axes.set_title(f"root mean squared error {np.sqrt(np.mean((x - y) ** 2)):.4g}")
    axes.set(xlabel=f"true {name}", ylabel=f"predicted {name}")
    axes.grid(alpha=0.3)
