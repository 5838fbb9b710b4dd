"""Draws the scores of a hyperparameter search against each hyperparameter."""

import math
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from losslab.curves.style import (
    VAL,
    drawable,
    legend_below,
    literal,
    new_figure,
    use_log_scale,
    wants_log,
)

COLUMNS = 3
# Scores that span this ratio get a log axis, so that a few bad trials do not flatten the rest.
LOG_SPAN = 5
MAX_LABEL_CHARACTERS = (
    30  # Tick labels are slanted if together they have more characters than this.
)
PRUNED = "pruned (best score so far)"
MARKER_STYLES: dict[str, dict[str, Any]] = {
    "finished": {"marker": "o", "color": VAL["color"]},
    PRUNED: {"marker": "o", "color": "#7f7f7f", "fillstyle": "none"},
    "best": {"marker": "*", "color": "#e69f00", "markersize": 16, "markeredgecolor": "black"},
}


class Point(NamedTuple):
    settings: dict[str, Any]
    score: float | None  # None if the trial failed
    pruned: bool
    is_best: bool

    @property
    def kind(self) -> str:
        if self.is_best:
            return "best"
        return PRUNED if self.pruned else "finished"


def search_figure(points: list[Point], metric: str, logarithmic: set[str]) -> Figure:
    """A figure with one panel per hyperparameter. Those in `logarithmic` get a log x axis."""
    keys = list(dict.fromkeys(key for point in points for key in point.settings))
    columns, rows = min(len(keys), COLUMNS), math.ceil(len(keys) / COLUMNS)
    title = f"{metric} by setting, over {len(points)} trials"
    figure = new_figure(max(7, 4 * columns), 1 + 3.4 * rows, title)
    scores = drawable([point.score for point in points if point.score is not None])
    for index, key in enumerate(keys):
        axes = figure.add_subplot(rows, columns, index + 1)
        draw_setting(axes, key, points)
        if key in logarithmic:
            use_log_x(axes)
        y_label = literal(metric, 30)
        if wants_log(scores, LOG_SPAN):
            use_log_scale(axes, scores)
            y_label += " (log scale)"
        else:
            axes.ticklabel_format(axis="y", useOffset=False)
        x_label = literal(key.lstrip("+"), 34) + (" (log scale)" if key in logarithmic else "")
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.grid(alpha=0.3)
    legend_below(figure, axes, columns=4)
    return figure


def use_log_x(axes: Axes) -> None:
    """Gives the x axis a log scale with a few plain numbers, however narrow its range is."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    if high < 5 * low:
        axes.xaxis.set_major_locator(MaxNLocator(4))
    elif high < 300 * low:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1, 3)))
    else:
        axes.xaxis.set_major_locator(LogLocator(numticks=6))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def draw_setting(axes: Axes, key: str, points: list[Point]) -> None:
    values = [point.settings[key] for point in points]
    if isinstance(values[0], str):
        choices = sorted(set(values), key=lambda text: (len(text), text))
        values = [choices.index(value) for value in values]
        crowded = sum(map(len, choices)) > MAX_LABEL_CHARACTERS
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if crowded else {}
        axes.set_xticks(range(len(choices)), [literal(choice, 24) for choice in choices], **slant)
        axes.set_xlim(-0.5, len(choices) - 0.5)
    else:
        are_whole = all(isinstance(value, int) for value in values)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=are_whole, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    x_and_point = list(zip(values, points, strict=True))
    scored = [(x, each) for x, each in x_and_point if each.score is not None]
    for kind, style in MARKER_STYLES.items():
        if chosen := [(x, each.score) for x, each in scored if each.kind == kind]:
            x, y = zip(*chosen, strict=True)
            axes.plot(x, drawable(y), linestyle="", label=kind, **style)
    if failed := [x for x, each in x_and_point if each.score is None]:
        on_top_edge: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.plot(failed, [1] * len(failed), "x", color="black", label="failed", **on_top_edge)
