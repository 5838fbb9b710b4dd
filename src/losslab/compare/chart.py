"""Draws comparison.png and .pdf: the train and validation loss of the best-ranked groups of runs."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

from losslab.compare.labels import row_labels
from losslab.compare.ranking import Ranking
from losslab.compare.summary import Group, shared_axis
from losslab.curves.history import Axis, series
from losslab.curves.style import drawable, finish_axes, literal, new_figure

# Red and blue are left out, because they mean train and validation in every other chart.
COLOURS = ["#000000", "#e69f00", "#009e73", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#999900"]
LINES: list[Any] = ["-", "--", "-.", ":"]
MAX_TASKS = 6
MAX_MARKERS = 3  # A curve with up to this many points gets markers, as its line hardly shows.


def comparison_figure(rankings: list[Ranking]) -> Figure:
    """For each task, its top groups' mean loss, shaded from the lowest run to the highest."""
    shown = rankings[:MAX_TASKS]
    heights = [4.2 + 0.22 * min(len(each.groups), len(COLOURS)) for each in shown]
    title = "Train and validation loss"
    if len(shown) < len(rankings):
        title += f" of the first {len(shown)} of {len(rankings)} tasks"
    figure = new_figure(10, 0.3 + sum(heights), title)
    grid = figure.add_gridspec(len(shown), 1, height_ratios=heights)
    for index, ranking in enumerate(shown):
        draw_task(figure.add_subfigure(grid[index]), ranking)
    return figure


def draw_task(figure: SubFigure, ranking: Ranking) -> None:
    rows = enumerate(zip(ranking.groups, row_labels(ranking), strict=True), start=1)
    drawn = [(n, group, label) for n, (group, label) in rows if group.averaged[0].rows]
    shown = drawn[: len(COLOURS)]
    axis = shared_axis([record for _, group, _ in shown for record in group.averaged])
    remarks = [literal(ranking.task, 60)] if ranking.task else []
    if len(shown) < len(drawn):
        remarks.append(f"the best {len(shown)} of {len(drawn)} rows")
    if any(len(group.averaged) > 1 for _, group, _ in shown):
        remarks.append("mean, and range over repeats")
    figure.suptitle("; ".join(remarks), fontsize="medium")
    train, val = figure.subplots(1, 2)
    handles = []
    for index, (position, group, label) in enumerate(shown):
        style: dict[str, Any] = {"color": COLOURS[index], "linestyle": LINES[index % len(LINES)]}
        handles.append(Line2D([], [], label=f"{position}. {literal(label, 100)}", **style))
        draw_group(train, group, "train/loss", axis, style)
        draw_group(val, group, "val/loss", axis, style)
    finish_axes(train, axis, "train loss")
    finish_axes(val, axis, "validation loss")
    if handles:
        figure.legend(handles=handles, loc="outside lower left", frameon=False, handlelength=3)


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
