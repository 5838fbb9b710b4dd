"""loss.png."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from losslab.analysis.findings import diagnose, too_short
from losslab.analysis.history import OTHER_RATE, Axis, Monitor, Row, series
from losslab.analysis.names import is_validation, losses_among
from losslab.plots.style import TRAIN, VAL, drawable, finish_axes, legend_above, literal, new_figure

MAX_OTHER_LOSSES = 6
OTHER_LINES: list[Any] = [":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 4)), "--", "-"]
OTHER_TRAIN = ["#d62728", "#f08a24", "#7a1212"]  # reds, and blues for validation
OTHER_VAL = ["#3d9be0", "#12306b", "#17a2a8"]


def loss_figure(
    rows: list[Row],
    title: str,
    monitor: Monitor | None = None,
    steps: Sequence[tuple[int, float]] = (),
    axis: Axis = "epoch",
) -> Figure:
    """With fewer than two rows, the loss of each of `steps` is shown in their place."""
    monitor, names = monitor or Monitor(), list(dict.fromkeys(name for row in rows for name in row))
    rates = [name for name in names if name == "lr" or name.startswith(OTHER_RATE)]
    by_step = len(rows) < 2 and bool(steps)
    has_accuracy = len(rows) > 1 and ("train/acc" in names or "val/acc" in names)
    has_monitor = len(rows) > 1 and monitor.metric in names and not is_drawn(rows, monitor.metric)
    has_rates = len(rows) > 1 and len({row[k] for row in rows for k in rates if k in row}) > 1
    heights = [3.6] + [1.7] * (has_accuracy + has_monitor) + [1.4] * has_rates
    caption = caption_lines(rows, axis)
    caption_height = 0.1 + 0.2 * len(caption)
    height = sum(heights) + 0.9 + caption_height
    figure = new_figure(8, height, title)
    figure.set_layout_engine(
        "constrained", rect=(0, caption_height / height, 1, 1 - caption_height / height)
    )
    figure.text(0.02, 0.1 / height, "\n".join(caption), va="bottom", linespacing=1.4)
    grid = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)
    loss, *others = panels = list(grid[:, 0])

    if by_step:
        draw_steps(loss, steps, rows, axis)
    else:
        draw_other_losses(loss, rows, other_losses(rows, names), axis)
        draw_pair(loss, rows, "loss", axis)
    if has_accuracy:
        draw_pair(others.pop(0), rows, "acc", axis)
    if has_monitor:
        draw_line(
            others[0], rows, monitor.metric, axis, VAL if is_validation(monitor.metric) else TRAIN
        )
        finish_axes(others[0], axis, literal(monitor.metric, 20), may_log=False)
    if has_rates:
        draw_rates(others[-1], rows, rates, axis)
    if not by_step:
        mark_best(panels, rows, monitor, axis)
    legend_above(loss, columns=3)
    for panel in panels[:-1]:
        panel.set_xlabel("")
    return figure


def same_curve(rows: list[Row], one: str, other: str) -> bool:
    return all(repr(row.get(one)) == repr(row.get(other)) for row in rows)


def is_drawn(rows: list[Row], name: str) -> bool:
    """As a loss or an accuracy, maybe under the usual name for it."""
    usual = ("train/loss", "val/loss", "train/acc", "val/acc")
    return any(same_curve(rows, name, each) for each in usual)


def other_losses(rows: list[Row], names: list[str]) -> list[str]:
    """The other validation loaders' loss. Where a stage has no one loss, as in a GAN, all of its."""
    losses = [name for name in losses_among(names) if not is_drawn(rows, name)]
    return [
        name
        for name in losses
        if ("val/loss" if is_validation(name) else "train/loss") not in names
        or same_curve(rows, "val/loss", re.sub(r"(?<=/dataloader_idx_)\d+$", "0", name))
    ][:MAX_OTHER_LOSSES]


def draw_line(axes: Axes, rows: list[Row], name: str, axis: Axis, style: dict[str, Any]) -> None:
    places, values = series(rows, name, axis)
    if len(places):
        marker = ("s" if is_validation(name) else "o") * int(np.isfinite(values).sum() <= 40)
        axes.plot(places, drawable(values), marker=marker, markersize=3.5, **style)


def draw_pair(axes: Axes, rows: list[Row], metric: str, axis: Axis = "epoch") -> None:
    draw_line(axes, rows, f"train/{metric}", axis, TRAIN)
    draw_line(axes, rows, f"val/{metric}", axis, VAL)
    finish_axes(axes, axis, "accuracy" if metric == "acc" else metric, may_log=metric == "loss")


def draw_other_losses(axes: Axes, rows: list[Row], names: list[str], axis: Axis) -> None:
    for index, name in enumerate(names):
        colour = (OTHER_VAL if is_validation(name) else OTHER_TRAIN)[index % 3]
        style = {"color": colour, "linestyle": OTHER_LINES[index], "label": literal(name, 30)}
        draw_line(axes, rows, name, axis, style)


def draw_rates(axes: Axes, rows: list[Row], names: list[str], axis: Axis) -> None:
    for index, name in enumerate(names):
        line = "-" if index == 0 else OTHER_LINES[(index - 1) % len(OTHER_LINES)]
        style: dict[str, Any] = {"color": "0.25", "linestyle": line, "label": f"group {index}"}
        if axis == "epoch":
            axes.plot(*series(rows, name), drawstyle="steps-mid", **style)
        else:  # a row has the rate of the step after the row before
            starts = [0, *(row["step"] for row in rows[:-1])]
            axes.plot(starts, [row.get(name, np.nan) for row in rows], marker=".", **style)
    finish_axes(axes, axis, "learning rate", may_log=axis == "epoch" or len(names) > 1)
    axes.set_ylabel("learning rate")
    if 1 < len(names) <= 1 + len(OTHER_LINES):
        legend_above(axes, columns=len(names))


def draw_steps(axes: Axes, steps: Sequence[tuple[int, float]], rows: list[Row], axis: Axis) -> None:
    numbers, losses = zip(*steps, strict=True)
    style: dict[str, Any] = TRAIN | {
        "label": "train, by step",
        "marker": "o" if len(steps) <= 40 else "",
    }
    axes.plot(numbers, drawable(losses), linewidth=1, markersize=3.5, **style)
    if rows and "val/loss" in rows[0]:
        accuracy = f", accuracy {rows[0]['val/acc']:.2%}" if "val/acc" in rows[0] else ""
        label = f"validation after {axis} {rows[0][axis]}: {rows[0]['val/loss']:.3g}{accuracy}"
        style = VAL | {"label": label, "linestyle": ""}
        axes.plot(
            [rows[0].get("step", numbers[-1])], drawable([rows[0]["val/loss"]]), marker="s", **style
        )
    finish_axes(axes, "step", "loss")


def mark_best(panels: list[Axes], rows: list[Row], monitor: Monitor, axis: Axis) -> None:
    best = monitor.best(rows)
    if best and monitor.metric in best:
        label = f"best: {axis} {best[axis]}, {literal(monitor.metric)} {best[monitor.metric]:.3g}"
        for panel in panels:
            panel.axvline(best[axis], color="0.3", linestyle=":", label=label)


def caption_lines(rows: list[Row], axis: Axis) -> list[str]:
    texts = [f"{f.kind}: {f.evidence}. {f.suggestion}" for f in diagnose(rows, axis)]
    texts = texts or [too_short(rows, axis) or "no findings"]
    return [line for text in texts for line in textwrap.wrap(text, 100, subsequent_indent="    ")]
