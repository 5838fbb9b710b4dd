from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from losslab.analysis.history import series
from losslab.analysis.summary import Group, shared_axis
from losslab.plots.style import drawable, finish_axes, literal, new_figure

# No red or blue, which mean train and validation.
COLOURS = ["#000000", "#e69f00", "#009e73", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#999900"]
LINES: list[Any] = ["-", "--", "-.", ":"]


def comparison_figure(groups: list[Group]) -> Figure:
    """The best groups' mean curves, in a band from their lowest run to their highest."""
    groups = [group for group in groups if any(record.rows for record in group.scored)]
    shown = groups[: len(COLOURS)]
    axis = shared_axis([record for group in shown for record in group.scored])
    title = f"Loss by {axis}" + f": the best {len(shown)} of {len(groups)}" * (shown != groups)
    if any(len(group.scored) > 1 for group in shown):
        title += " (mean, and range over repeats)"
    figure = new_figure(11, 4.4 + 0.22 * len(shown), title)
    panels = figure.subplots(1, 2)
    handles = []
    for place, group in enumerate(shown):
        colour, line = COLOURS[place], LINES[place % len(LINES)]
        label = f"{place + 1}. {literal(group.label, 130)}"
        handles.append(Line2D([], [], color=colour, linestyle=line, label=label))
        for axes, name in zip(panels, ("train/loss", "val/loss"), strict=True):
            by_place = defaultdict(list)
            for record in group.scored:
                for at, value in zip(*series(record.rows, name, axis), strict=True):
                    by_place[at].append(value)
            places = sorted(by_place)
            low, mean, high = (
                drawable([f(by_place[at]) for at in places]) for f in (min, np.mean, max)
            )
            marker = "o" if len(places) <= 3 else ""
            axes.plot(places, mean, color=colour, linestyle=line, marker=marker)
            axes.fill_between(places, low, high, color=colour, alpha=0.15, linewidth=0)
    finish_axes(panels[0], axis, "train loss")
    finish_axes(panels[1], axis, "validation loss")
    if handles:
        figure.legend(handles=handles, loc="outside lower left", frameon=False)
    return figure
