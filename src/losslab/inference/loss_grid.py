"""Evaluates losses over a grid of one or two coordinates."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np


@dataclass
class Grid:
    axes: dict[str, np.ndarray]  # each coordinate's values, by name
    losses: dict[str, np.ndarray]  # Each array has one dimension per axis, in the order of `axes`.

    def lowest(self, name: str) -> list[float]:
        """The minimum of the named loss, as [*coordinates, value]."""
        loss = self.losses[name]
        index = np.unravel_index(np.nanargmin(loss), loss.shape)
        return [*(axis[i] for axis, i in zip(self.axes.values(), index, strict=True)), loss[index]]

    def table(self) -> list[list[Any]]:
        """A header row, then one row of coordinates and losses per grid point."""
        columns = [*np.meshgrid(*self.axes.values(), indexing="ij"), *self.losses.values()]
        rows = np.stack([column.ravel() for column in columns], axis=1).tolist()
        return [[*self.axes, *self.losses], *rows]


def evaluate_grid(
    axes: dict[str, np.ndarray],
    losses_at: Callable[..., dict[str, float]],
    track: Callable[[list[Any]], Iterable[Any]] = iter,
) -> Grid:
    """Calls `losses_at` at every grid point. `track` can wrap the points in a progress bar."""
    axes = {name: axis.round(12) for name, axis in axes.items()}  # 0.3, not 0.30000000000000004
    points = list(product(*(axis.tolist() for axis in axes.values())))
    values = [losses_at(*point) for point in track(points)]
    shape = [len(axis) for axis in axes.values()]
    return Grid(axes, {k: np.reshape([value[k] for value in values], shape) for k in values[0]})
