import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from losslab.analysis.history import Row
from losslab.plots.curves import draw_pair
from losslab.plots.style import TRAIN, VAL, new_figure

FIELD: dict[str, Any] = {"cmap": "PuOr", "vmin": -1, "vmax": 1}


def fence_figure(
    truth: np.ndarray,
    estimate: np.ndarray,
    points: dict[str, tuple[np.ndarray, np.ndarray]],
    rows: list[Row],
    title: str,
) -> Figure:
    """`truth` and `estimate` are flat grids, in which b changes fastest."""
    figure = new_figure(9, 11.5, title)
    (true, estimated), (train, val), (curves, error) = figure.subplots(3, 2)
    side, misses = math.isqrt(len(truth)), np.abs(estimate - truth)

    def show(axes: Any, field: np.ndarray, name: str, **colours: Any) -> Any:
        axes.set(title=name, xlabel="a", ylabel="b")
        return axes.imshow(
            field.reshape(side, side).T, origin="lower", extent=(0, 1, 0, 1), **colours
        )

    show(true, truth, "true field", **FIELD)
    figure.colorbar(show(estimated, estimate, "estimated field", **FIELD), label="value")
    for axes, split, style, marker in ((train, "train", TRAIN, "o"), (val, "val", VAL, "s")):
        x, y = points[split]
        dots = axes.scatter(
            *x.T, c=y, s=16, marker=marker, edgecolors="0.4", linewidths=0.3, **FIELD
        )
        axes.set_title(f"{len(x)} {style['label']} points", color=style["color"])
        axes.set(xlabel="a", ylabel="b", xlim=(0, 1), ylim=(0, 1), aspect=1)
    figure.colorbar(dots, label="value")
    draw_pair(curves, rows, "loss")
    curves.set_box_aspect(1)
    figure.legend(
        *curves.get_legend_handles_labels(), loc="outside lower left", ncols=2, frameon=False
    )
    curves.set_title("mean squared error")
    image = show(error, misses, "error of the estimate", cmap="Greys", vmin=0, vmax=2)
    figure.colorbar(image, label="absolute error")
    return figure


def rank_correlation(x: np.ndarray, y: np.ndarray) -> float:
    """Spearman's, with ties at their mean rank."""
    ranks = [(v[:, None] > v).sum(1) + (v[:, None] == v).sum(1) / 2 for v in (x, y)]
    return float(np.corrcoef(ranks)[0, 1]) if all(np.ptp(rank) for rank in ranks) else math.nan


def replicas_figure(losses: dict[str, np.ndarray], name: str) -> Figure:
    test = losses["test/loss"]
    figure = new_figure(9, 4.2, f"{name}: {len(test)} replicas at their final weights")
    panels = zip(
        figure.subplots(1, 2, sharey=True), ("val", "train"), (VAL, TRAIN), "so", strict=True
    )
    for axes, stage, style, marker in panels:
        loss = losses[f"{stage}/loss"]
        axes.scatter(loss, test, color=style["color"], marker=marker)
        axes.set(xlabel=f"{style['label']} loss", ylabel="test loss")
        axes.set_title(f"rank correlation {rank_correlation(loss, test):.2f}")
        axes.grid(alpha=0.3)
    return figure
