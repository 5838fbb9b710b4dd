"""Draws range_test.png, the chart of the learning-rate range test."""

import numpy as np
from matplotlib.figure import Figure

from losslab.curves.style import TRAIN, legend_above, new_figure

HEADROOM = 0.5  # The chart extends above the untrained loss by this fraction of the best drop.


def range_figure(
    losses: dict[float, float], start: float, steps: int, marks: dict[str, float]
) -> Figure:
    """The chart of each trial's final loss. `marks` maps labels to learning rates to highlight."""
    figure = new_figure(8, 4.8, "Learning-rate range test")
    axes = figure.subplots()
    lrs = np.array(sorted(lr for lr in losses if lr > 0))
    values = np.array([losses[lr] for lr in lrs])
    best_drop = start - min(values.min(), start)
    top = start + HEADROOM * (best_drop or abs(start))
    off_chart = ~(values < top)
    colour = TRAIN["color"]
    axes.plot(lrs, np.where(off_chart, np.nan, values), "o-", color=colour, label="after training")
    if off_chart.any():
        axes.plot(lrs[off_chart], [top] * off_chart.sum(), "^", color=colour, label="off the chart")
    axes.axhline(start, color="0.5", linewidth=1, label="untrained")
    for (name, lr), line in zip(marks.items(), ("--", ":"), strict=False):
        axes.axvline(lr, color="black", linestyle=line, label=f"{name} {lr:.2g}")
    axes.set(xscale="log", xlabel="learning rate", ylabel=f"train loss after {steps} steps")
    axes.grid(alpha=0.3)
    legend_above(axes, columns=3)
    return figure
