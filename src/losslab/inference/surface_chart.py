"""Draws a loss grid: a curve for one coordinate, or a 3-D surface and a contour plot for two."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from losslab.curves.style import TRAIN, drawable, legend_above, new_figure, save_figure, wants_log
from losslab.files.atomic import write_text
from losslab.files.csv_output import csv_text
from losslab.inference.loss_grid import Grid

PATH_STYLE: dict[str, Any] = {
    "color": "k",
    "marker": ".",
    "linewidth": 1,
    "label": "optimizer's path",
}
MINIMUM_STYLE: dict[str, Any] = {
    "color": "gold",
    "marker": "*",
    "ms": 15,
    "linestyle": "",
    "mec": "k",
}
COLOUR_BANDS = 16
LOG_FLOOR = 1e-4  # A logarithmic colour scale goes no lower than this fraction of the highest loss.


def save_grid(grid: Grid, file: Path, title: str, path: np.ndarray | None = None) -> None:
    """Saves the grid as a figure, and as a CSV file beside it.

    `path` is the optimizer's trajectory. Each row holds a point's coordinates, then its loss.
    """
    write_text(file.with_suffix(".csv"), csv_text(grid.table()))
    draw = curve_figure if len(grid.axes) == 1 else surface_figure
    save_figure(draw(grid, title, path), file)


def minimum_label(grid: Grid, name: str) -> str:
    *point, loss = grid.lowest(name)
    where = ", ".join(f"{axis} = {value:g}" for axis, value in zip(grid.axes, point, strict=True))
    return f"grid minimum {loss:.3g} at {where}"


def curve_figure(grid: Grid, title: str, path: np.ndarray | None) -> Figure:
    figure = new_figure(8, 5, title)
    axes = figure.subplots()
    [(coordinate, values)], [(name, loss)] = grid.axes.items(), grid.losses.items()
    axes.plot(values, loss, **TRAIN)
    if path is not None:
        axes.plot(*path.T, **PATH_STYLE)
    axes.plot(*grid.lowest(name), label=minimum_label(grid, name), **MINIMUM_STYLE)
    axes.set(xlabel=coordinate, ylabel=name)
    axes.grid(alpha=0.3)
    legend_above(axes)
    return figure


def colour_scale(values: np.ndarray) -> tuple[Normalize, Any]:
    """The mapping from losses to colours, and the contours' levels."""
    low, high = np.nanmin(values), np.nanmax(values)
    if wants_log(values):
        low = max(values[values > 0].min(), high * LOG_FLOOR)
        return LogNorm(low, high), np.geomspace(low, high, COLOUR_BANDS + 1)
    high = high if high > low else low + 1
    return Normalize(low, high), MaxNLocator(COLOUR_BANDS).tick_values(low, high)


def surface_figure(grid: Grid, title: str, path: np.ndarray | None) -> Figure:
    count = len(grid.losses)
    figure = new_figure(11.5, 4.9 * count, title)
    x, y = np.meshgrid(*grid.axes.values(), indexing="ij")
    x_label, y_label = grid.axes
    values = drawable(list(grid.losses.values()))  # one colour scale for all
    norm, levels = colour_scale(values)
    for row, (name, loss) in enumerate(zip(grid.losses, values, strict=True)):
        colours = "Blues_r" if name.startswith("val") else "Reds_r"
        left = 2 * row + 1
        surface: Any = figure.add_subplot(count, 2, left, projection="3d", computed_zorder=False)
        surface.plot_surface(x, y, loss, cmap=colours, norm=norm, edgecolor="0.4", linewidth=0.2)
        surface.set(xlabel=x_label, ylabel=y_label, zlabel=name)
        surface.locator_params(nbins=5)
        surface.set_box_aspect(None, zoom=0.9)
        contours = figure.add_subplot(count, 2, left + 1)
        filled = contours.contourf(x, y, loss.clip(norm.vmin), levels, cmap=colours, norm=norm)
        contours.contour(x, y, loss, levels, colors="0.3", linewidths=0.3)
        figure.colorbar(filled, label=name, format="%.3g")
        contours.set(xlabel=x_label, ylabel=y_label)
        if path is not None:
            surface.plot(*path.T, **PATH_STYLE)
            contours.plot(*path.T[:2], mec="white", mew=0.3, markersize=8, **PATH_STYLE)
        surface.plot(*grid.lowest(name), **MINIMUM_STYLE)
        contours.plot(*grid.lowest(name)[:2], label=minimum_label(grid, name), **MINIMUM_STYLE)
        legend_above(contours, columns=1)
    return figure
