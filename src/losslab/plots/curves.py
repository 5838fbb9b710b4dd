"""loss.png."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from losslab.analysis.findings import diagnose, too_short
from losslab.analysis.history import Monitor, Row, series
from losslab.plots.style import TRAIN, VAL, drawable, finish_axes, legend_above, literal, new_figure


def loss_figure(
    rows: list[Row],
    title: str,
    monitor: Monitor | None = None,
    steps: Sequence[tuple[int, float]] = (),
) -> Figure:
    """With fewer than two epochs, the loss of each of `steps` is shown in their place."""
    has_accuracy = len(rows) > 1 and any("train/acc" in row or "val/acc" in row for row in rows)
    has_schedule = len(set(series(rows, "lr")[1])) > 1
    heights = [3.6] + [1.7] * has_accuracy + [1.4] * has_schedule
    caption = caption_lines(rows)
    caption_height = 0.1 + 0.2 * len(caption)
    height = sum(heights) + 0.9 + caption_height
    figure = new_figure(8, height, title)
    figure.set_layout_engine(
        "constrained", rect=(0, caption_height / height, 1, 1 - caption_height / height)
    )
    figure.text(0.02, 0.1 / height, "\n".join(caption), va="bottom", linespacing=1.4)
    grid = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)
    loss, *others = panels = list(grid[:, 0])

    if len(rows) < 2 and steps:
        draw_steps(loss, steps, rows)
    else:
        draw_pair(loss, rows, "loss")
        mark_best(panels, rows, monitor or Monitor())
    legend_above(loss)
    if has_accuracy:
        draw_pair(others[0], rows, "acc")
    if has_schedule:
        others[-1].plot(*series(rows, "lr"), color="0.25", drawstyle="steps-mid")
        finish_axes(others[-1], "epoch", "learning rate")
        others[-1].set_ylabel("learning rate")
    for panel in panels[:-1]:
        panel.set_xlabel("")
    return figure


def draw_pair(axes: Axes, rows: list[Row], metric: str) -> None:
    for stage, style, marker in (("train", TRAIN, "o"), ("val", VAL, "s")):
        epochs, values = series(rows, f"{stage}/{metric}")
        if len(epochs):
            few = np.isfinite(values).sum() <= 40
            axes.plot(
                epochs, drawable(values), marker=marker if few else "", markersize=3.5, **style
            )
    finish_axes(axes, "epoch", "accuracy" if metric == "acc" else metric, may_log=metric == "loss")


def draw_steps(axes: Axes, steps: Sequence[tuple[int, float]], rows: list[Row]) -> None:
    numbers, losses = zip(*steps, strict=True)
    style: dict[str, Any] = TRAIN | {
        "label": "train, by step",
        "marker": "o" if len(steps) <= 40 else "",
    }
    axes.plot(numbers, drawable(losses), linewidth=1, markersize=3.5, **style)
    if rows and "val/loss" in rows[0]:
        accuracy = f", accuracy {rows[0]['val/acc']:.2%}" if "val/acc" in rows[0] else ""
        label = f"validation after epoch 0: {rows[0]['val/loss']:.3g}{accuracy}"
        style = VAL | {"label": label, "linestyle": ""}
        axes.plot([numbers[-1]], drawable([rows[0]["val/loss"]]), marker="s", **style)
    finish_axes(axes, "step", "loss")


def mark_best(panels: list[Axes], rows: list[Row], monitor: Monitor) -> None:
    best = monitor.best(rows)
    if best and monitor.metric in best:
        label = f"best: epoch {best['epoch']}, {literal(monitor.metric)} {best[monitor.metric]:.3g}"
        for panel in panels:
            panel.axvline(best["epoch"], color="0.3", linestyle=":", label=label)


def caption_lines(rows: list[Row]) -> list[str]:
    texts = [f"{f.kind}: {f.evidence}. {f.suggestion}" for f in diagnose(rows)]
    texts = texts or [too_short(rows) or "no findings"]
    return [line for text in texts for line in textwrap.wrap(text, 100, subsequent_indent="    ")]
