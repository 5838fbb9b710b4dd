"""Draws loss.png: the loss, accuracy and learning rate, with the findings as a caption."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from losslab.curves.findings import diagnose, too_short
from losslab.curves.history import OTHER_LR_PREFIX, Axis, Monitor, Row, series
from losslab.curves.names import is_validation, losses_among
from losslab.curves.style import (
    TRAIN,
    VAL,
    drawable,
    finish_axes,
    legend_above,
    literal,
    new_figure,
)

LOSS_HEIGHT, METRIC_HEIGHT, LR_HEIGHT = 3.6, 1.7, 1.4  # Panel heights are in inches.
MAX_MARKERS = 40  # A line with more points than this gets no markers, which would overlap.
MAX_OTHER_LOSSES = 6
OTHER_LINES: list[Any] = [":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 4)), "--", "-"]
OTHER_TRAIN = ["#d62728", "#f08a24", "#7a1212"]  # Train is in reds, and validation in blues.
OTHER_VAL = ["#3d9be0", "#12306b", "#17a2a8"]


def loss_figure(
    rows: list[Row],
    title: str,
    monitor: Monitor | None = None,
    steps: Sequence[tuple[int, float]] = (),
    axis: Axis = "epoch",
) -> Figure:
    """The chart of a history. With under two rows, it plots the (step, loss) pairs in `steps`."""
    monitor = monitor or Monitor()
    names = list(dict.fromkeys(name for row in rows for name in row))
    lr_names = [name for name in names if name == "lr" or name.startswith(OTHER_LR_PREFIX)]
    by_step = len(rows) < 2 and bool(steps)
    has_accuracy = len(rows) > 1 and ("train/acc" in names or "val/acc" in names)
    has_monitor = len(rows) > 1 and monitor.metric in names and not is_drawn(rows, monitor.metric)
    lr_varies = len(rows) > 1 and len({row[k] for row in rows for k in lr_names if k in row}) > 1
    wanted = [
        (has_accuracy, METRIC_HEIGHT),
        (has_monitor, METRIC_HEIGHT),
        (lr_varies, LR_HEIGHT),
    ]
    heights = [LOSS_HEIGHT, *(height for shown, height in wanted if shown)]
    figure, panels = captioned_panels(title, heights, caption_lines(rows, axis))
    loss, *others = panels

    if by_step:
        draw_steps(loss, steps, rows, axis)
    else:
        draw_other_losses(loss, rows, other_losses(rows, names), axis)
        draw_pair(loss, rows, "loss", axis)
    if has_accuracy:
        draw_pair(others.pop(0), rows, "acc", axis)
    if has_monitor:
        style = VAL if is_validation(monitor.metric) else TRAIN
        draw_line(others[0], rows, monitor.metric, axis, style)
        finish_axes(others[0], axis, literal(monitor.metric, 20), may_log=False)
    if lr_varies:
        draw_learning_rates(others[-1], rows, lr_names, axis)
    if not by_step:
        mark_best(panels, rows, monitor, axis)
    legend_above(loss, columns=3)
    for panel in panels[:-1]:
        panel.set_xlabel("")
    return figure


def captioned_panels(
    title: str, heights: list[float], caption: list[str]
) -> tuple[Figure, list[Axes]]:
    """A figure of vertically stacked panels, with the caption below them."""
    caption_height = 0.1 + 0.2 * len(caption)
    height = sum(heights) + 0.9 + caption_height
    figure = new_figure(8, height, title)
    bottom = caption_height / height
    figure.set_layout_engine("constrained", rect=(0, bottom, 1, 1 - bottom))
    figure.text(0.02, 0.1 / height, "\n".join(caption), va="bottom", linespacing=1.4)
    grid = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)
    return figure, list(grid[:, 0])


def same_curve(rows: list[Row], one: str, other: str) -> bool:
    # The values are compared as text, so that NaN equals NaN.
    return all(repr(row.get(one)) == repr(row.get(other)) for row in rows)


def is_drawn(rows: list[Row], name: str) -> bool:
    """Whether this column has the same values as a main loss or accuracy, which are drawn."""
    usual = ("train/loss", "val/loss", "train/acc", "val/acc")
    return any(same_curve(rows, name, each) for each in usual)


def other_losses(rows: list[Row], names: list[str]) -> list[str]:
    """The extra losses to draw: further validation loaders', and a stage's with no main loss."""

    def belongs(name: str) -> bool:
        main_loss = "val/loss" if is_validation(name) else "train/loss"
        in_first_loader = re.sub(r"(?<=/dataloader_idx_)\d+$", "0", name)
        return main_loss not in names or same_curve(rows, "val/loss", in_first_loader)

    losses = [name for name in losses_among(names) if not is_drawn(rows, name) and belongs(name)]
    return losses[:MAX_OTHER_LOSSES]


def draw_line(axes: Axes, rows: list[Row], name: str, axis: Axis, style: dict[str, Any]) -> None:
    xs, values = series(rows, name, axis)
    if len(xs):
        shape = "s" if is_validation(name) else "o"
        marker = shape if np.isfinite(values).sum() <= MAX_MARKERS else ""
        axes.plot(xs, drawable(values), marker=marker, markersize=3.5, **style)


def draw_pair(axes: Axes, rows: list[Row], metric: str, axis: Axis = "epoch") -> None:
    """Draws the train and validation curves of `metric`, which is "loss" or "acc"."""
    draw_line(axes, rows, f"train/{metric}", axis, TRAIN)
    draw_line(axes, rows, f"val/{metric}", axis, VAL)
    finish_axes(axes, axis, "accuracy" if metric == "acc" else metric, may_log=metric == "loss")


def draw_other_losses(axes: Axes, rows: list[Row], names: list[str], axis: Axis) -> None:
    for index, name in enumerate(names):
        colours = OTHER_VAL if is_validation(name) else OTHER_TRAIN
        colour = colours[index % len(colours)]
        style = {"color": colour, "linestyle": OTHER_LINES[index], "label": literal(name, 30)}
        draw_line(axes, rows, name, axis, style)


def draw_learning_rates(axes: Axes, rows: list[Row], names: list[str], axis: Axis) -> None:
    for index, name in enumerate(names):
        line = "-" if index == 0 else OTHER_LINES[(index - 1) % len(OTHER_LINES)]
        style: dict[str, Any] = {"color": "0.25", "linestyle": line, "label": f"group {index}"}
        if axis == "epoch":
            axes.plot(*series(rows, name), drawstyle="steps-mid", **style)
        else:  # A row holds the learning rate of its first step, so it is drawn at that step.
            starts = [0, *(row["step"] for row in rows[:-1])]
            axes.plot(starts, [row.get(name, np.nan) for row in rows], marker=".", **style)
    finish_axes(axes, axis, "learning rate", may_log=axis == "epoch" or len(names) > 1)
    axes.set_ylabel("learning rate")  # The panel is too short to fit "(log scale)" as well.
    if 1 < len(names) <= 1 + len(OTHER_LINES):
        legend_above(axes, columns=len(names))


def draw_steps(axes: Axes, steps: Sequence[tuple[int, float]], rows: list[Row], axis: Axis) -> None:
    numbers, losses = zip(*steps, strict=True)
    style: dict[str, Any] = TRAIN | {"label": "train, by step", "linewidth": 1}
    marker = "o" if len(steps) <= MAX_MARKERS else ""
    axes.plot(numbers, drawable(losses), marker=marker, markersize=3.5, **style)
    if rows and "val/loss" in rows[0]:
        row = rows[0]
        label = f"validation after {axis} {row[axis]}: {row['val/loss']:.3g}"
        if "val/acc" in row:
            label += f", accuracy {row['val/acc']:.2%}"
        style = VAL | {"label": label, "linestyle": "", "marker": "s"}
        axes.plot([row.get("step", numbers[-1])], drawable([row["val/loss"]]), **style)
    finish_axes(axes, "step", "loss")


def mark_best(panels: list[Axes], rows: list[Row], monitor: Monitor, axis: Axis) -> None:
    best = monitor.best(rows)
    if best and monitor.metric in best:
        label = f"best: {axis} {best[axis]}, {literal(monitor.metric)} {best[monitor.metric]:.3g}"
        for panel in panels:
            panel.axvline(best[axis], color="0.3", linestyle=":", label=label)


def caption_lines(rows: list[Row], axis: Axis) -> list[str]:
    texts = [finding.text() for finding in diagnose(rows, axis)]
    texts = texts or [too_short(rows, axis) or "no findings"]
    return [line for text in texts for line in textwrap.wrap(text, 100, subsequent_indent="    ")]
