"""comparison.png."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from losslab.compare.summary import Group, shared_axis
from losslab.curves.history import Axis, series
from losslab.curves.style import drawable, finish_axes, literal, new_figure

# No red or blue, which mean train and validation.
COLOURS = ["#000000", "#e69f00", "#009e73", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#999900"]
LINES: list[Any] = ["-", "--", "-.", ":"]
MAX_MARKED = 3  # so few points would hardly show as a line


def comparison_figure(groups: list[Group]) -> Figure:
    """The best groups' mean curves, in a band from their lowest run to their highest."""
    groups = [group for group in groups if any(record.rows for record in group.scored)]
    shown = groups[: len(COLOURS)]
    axis = shared_axis([record for group in shown for record in group.scored])
    title = f"Loss by {axis}"
    if len(shown) < len(groups):
        title += f": the best {len(shown)} of {len(groups)}"
    if any(len(group.scored) > 1 for group in shown):
        title += " (mean, and range over repeats)"
    figure = new_figure(11, 4.4 + 0.22 * len(shown), title)
    train, val = figure.subplots(1, 2)
    handles = []
    for place, group in enumerate(shown):
        style: dict[str, Any] = {"color": COLOURS[place], "linestyle": LINES[place % len(LINES)]}
        label = f"{place + 1}. {literal(group.label, 130)}"
        handles.append(Line2D([], [], label=label, **style))
        draw_group(train, group, "train/loss", axis, style)
        draw_group(val, group, "val/loss", axis, style)
    finish_axes(train, axis, "train loss")
    finish_axes(val, axis, "validation loss")
    if handles:
        figure.legend(handles=handles, loc="outside lower left", frameon=False)
    return figure


def draw_group(axes: Axes, group: Group, name: str, axis: Axis, style: dict[str, Any]) -> None:
    by_place = defaultdict(list)
    for record in group.scored:
        for at, value in zip(*series(record.rows, name, axis), strict=True):
            by_place[at].append(value)
    places = sorted(by_place)
    mean = drawable([np.mean(by_place[at]) for at in places])
    low = drawable([min(by_place[at]) for at in places])
    high = drawable([max(by_place[at]) for at in places])
    axes.plot(places, mean, marker="o" if len(places) <= MAX_MARKED else "", **style)
    axes.fill_between(places, low, high, color=style["color"], alpha=0.15, linewidth=0)
