"""Loss grids: a curve for one coordinate, and a 3-D surface with a contour view for two."""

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

PATH: dict[str, Any] = {"color": "k", "marker": ".", "linewidth": 1, "label": "optimizer's path"}
LOWEST: dict[str, Any] = {"color": "gold", "marker": "*", "ms": 15, "linestyle": "", "mec": "k"}
BANDS = 16  # of colour, between the contours
LOG_FLOOR = 1e-4  # a log scale ends at this share of the highest loss


def save_grid(grid: Grid, file: Path, title: str, path: np.ndarray | None = None) -> None:
    """The figure, and a CSV file beside it. A row of `path` is coordinates, then the loss."""
    write_text(file.with_suffix(".csv"), csv_text(grid.table()))
    draw = curve_figure if len(grid.axes) == 1 else surface_figure
    save_figure(draw(grid, title, path), file)


def lowest_label(grid: Grid, name: str) -> str:
    *point, loss = grid.lowest(name)
    where = ", ".join(f"{axis} = {value:g}" for axis, value in zip(grid.axes, point, strict=True))
    return f"grid minimum {loss:.3g} at {where}"


def curve_figure(grid: Grid, title: str, path: np.ndarray | None) -> Figure:
    figure = new_figure(8, 5, title)
    axes = figure.subplots()
    [(coordinate, values)], [(name, loss)] = grid.axes.items(), grid.losses.items()
    axes.plot(values, loss, **TRAIN)
    if path is not None:
        axes.plot(*path.T, **PATH)
    axes.plot(*grid.lowest(name), label=lowest_label(grid, name), **LOWEST)
    axes.set(xlabel=coordinate, ylabel=name)
    axes.grid(alpha=0.3)
    legend_above(axes)
    return figure


def colour_scale(values: np.ndarray) -> tuple[Normalize, Any]:
    """The mapping from losses to colours, and the contours' levels."""
    low, high = np.nanmin(values), np.nanmax(values)
    if wants_log(values):
        low = max(values[values > 0].min(), high * LOG_FLOOR)
        return LogNorm(low, high), np.geomspace(low, high, BANDS + 1)
    high = high if high > low else low + 1
    return Normalize(low, high), MaxNLocator(BANDS).tick_values(low, high)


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
        solid: Any = figure.add_subplot(count, 2, left, projection="3d", computed_zorder=False)
        solid.plot_surface(x, y, loss, cmap=colours, norm=norm, edgecolor="0.4", linewidth=0.2)
        solid.set(xlabel=x_label, ylabel=y_label, zlabel=name)
        solid.locator_params(nbins=5)
        solid.set_box_aspect(None, zoom=0.9)
        flat = figure.add_subplot(count, 2, left + 1)
        filled = flat.contourf(x, y, loss.clip(norm.vmin), levels, cmap=colours, norm=norm)
        flat.contour(x, y, loss, levels, colors="0.3", linewidths=0.3)
        figure.colorbar(filled, label=name, format="%.3g")
        flat.set(xlabel=x_label, ylabel=y_label)
        if path is not None:
            solid.plot(*path.T, **PATH)
            flat.plot(*path.T[:2], mec="white", mew=0.3, markersize=8, **PATH)
        solid.plot(*grid.lowest(name), **LOWEST)
        flat.plot(*grid.lowest(name)[:2], label=lowest_label(grid, name), **LOWEST)
        legend_above(flat, columns=1)
    return figure
