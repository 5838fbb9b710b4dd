"""Draws comparison.png: the train and validation loss of the best-ranked groups of runs."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from losslab.compare.summary import Group, shared_axis
from losslab.curves.history import Axis, series
from losslab.curves.style import drawable, finish_axes, literal, new_figure

# Red and blue are left out, because they mean train and validation in every other chart.
COLOURS = ["#000000", "#e69f00", "#009e73", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#999900"]
LINES: list[Any] = ["-", "--", "-.", ":"]
MAX_MARKERS = 3  # A curve with up to this many points gets markers, as its line hardly shows.


def comparison_figure(groups: list[Group]) -> Figure:
    """A chart of each top group's mean loss, shaded from its lowest run to its highest."""
    groups = [group for group in groups if any(record.rows for record in group.averaged)]
    shown = groups[: len(COLOURS)]
    axis = shared_axis([record for group in shown for record in group.averaged])
    title = f"Loss by {axis}"
    if len(shown) < len(groups):
        title += f": the best {len(shown)} of {len(groups)}"
    if any(len(group.averaged) > 1 for group in shown):
        title += " (mean, and range over repeats)"
    figure = new_figure(11, 4.4 + 0.22 * len(shown), title)
    train, val = figure.subplots(1, 2)
    handles = []
    for index, group in enumerate(shown):
        style: dict[str, Any] = {"color": COLOURS[index], "linestyle": LINES[index % len(LINES)]}
        label = f"{index + 1}. {literal(group.label, 130)}"
        handles.append(Line2D([], [], label=label, **style))
        draw_group(train, group, "train/loss", axis, style)
        draw_group(val, group, "val/loss", axis, style)
    finish_axes(train, axis, "train loss")
    finish_axes(val, axis, "validation loss")
    if handles:
        figure.legend(handles=handles, loc="outside lower left", frameon=False)
    return figure


def draw_group(axes: Axes, group: Group, name: str, axis: Axis, style: dict[str, Any]) -> None:
    values_by_x = defaultdict(list)
    for record in group.averaged:
        for x, value in zip(*series(record.rows, name, axis), strict=True):
            values_by_x[x].append(value)
    xs = sorted(values_by_x)
    mean = drawable([np.mean(values_by_x[x]) for x in xs])
    low = drawable([min(values_by_x[x]) for x in xs])
    high = drawable([max(values_by_x[x]) for x in xs])
    axes.plot(xs, mean, marker="o" if len(xs) <= MAX_MARKERS else "", **style)
    axes.fill_between(xs, low, high, color=style["color"], alpha=0.15, linewidth=0)
