import math
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from losslab.plots.style import VAL, drawable, literal, new_figure, use_log_scale, wants_log

COLUMNS = 3
LOG_SPAN = 5  # a few bad trials would otherwise flatten the good ones
MARKS: dict[str, dict[str, Any]] = {
    "finished": {"marker": "o", "color": VAL["color"]},
    "pruned (its best until then)": {"marker": "o", "color": "#7f7f7f", "fillstyle": "none"},
    "best": {"marker": "*", "color": "#e69f00", "markersize": 16, "markeredgecolor": "black"},
}


class Point(NamedTuple):
    settings: dict[str, Any]
    score: float | None  # None if the trial failed
    pruned: bool
    is_best: bool

    @property
    def kind(self) -> str:
        return list(MARKS)[2 if self.is_best else self.pruned]


def search_figure(points: list[Point], metric: str, logarithmic: set[str]) -> Figure:
    """A panel for each setting."""
    keys = list(dict.fromkeys(key for point in points for key in point.settings))
    columns, rows = min(len(keys), COLUMNS), math.ceil(len(keys) / COLUMNS)
    figure = new_figure(
        max(7, 4 * columns), 1 + 3.4 * rows, f"{metric} by setting, over {len(points)} trials"
    )
    scores = drawable([point.score for point in points if point.score is not None])
    for place, key in enumerate(keys):
        axes = figure.add_subplot(rows, columns, place + 1)
        draw_setting(axes, key, points)
        if key in logarithmic:
            axes.set_xscale("log")
        if is_log := wants_log(scores, LOG_SPAN):
            use_log_scale(axes, scores)
        axes.set(
            xlabel=literal(key.lstrip("+"), 40),
            ylabel=literal(metric, 30) + " (log scale)" * is_log,
        )
        axes.grid(alpha=0.3)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    return figure


def draw_setting(axes: Axes, key: str, points: list[Point]) -> None:
    values = [point.settings[key] for point in points]
    if isinstance(values[0], str):
        choices = sorted(set(values), key=lambda text: (len(text), text))
        values = [choices.index(value) for value in values]
        crowded = sum(map(len, choices)) > 30
        labels = [literal(choice, 24) for choice in choices]
        axes.set_xticks(
            range(len(choices)), labels, rotation=30 * crowded, ha="right" if crowded else "center"
        )
        axes.set_xlim(-0.5, len(choices) - 0.5)
    placed = list(zip(values, points, strict=True))
    for kind, style in MARKS.items():
        if chosen := [
            (x, each.score) for x, each in placed if each.kind == kind and each.score is not None
        ]:
            x, y = zip(*chosen, strict=True)
            axes.plot(x, drawable(y), linestyle="", label=kind, **style)
    if failed := [x for x, each in placed if each.score is None]:
        on_top_edge: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.plot(failed, [1] * len(failed), "x", color="black", label="failed", **on_top_edge)
