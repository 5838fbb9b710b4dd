"""One loss over a history, and the robust measures of it that the findings use."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from losslab.curves.history import Axis, Row, series, when

MEDIAN_PARTS = 20  # the running median spans one of this many parts of the curve
MEDIAN_CELLS = 2_000_000  # the values in all its windows together, beyond which they are thinned
MIN_WINDOW = 21  # the values that a thinned window keeps
BEND_PER_NOISE = 1.65  # the median absolute second difference of unit Gaussian noise
MIN_NOISE_POINTS = 6


class Curve:
    """Its finite values only."""

    def __init__(self, rows: list[Row], name: str, axis: Axis) -> None:
        self.name, self.axis = name, axis
        places, values = series(rows, name, axis)
        self.places, self.values = places[np.isfinite(values)], values[np.isfinite(values)]
        self.width = max(3, len(self.values) // MEDIAN_PARTS | 1)  # odd

    def __len__(self) -> int:
        return len(self.values)

    def quote(self, index: int | np.integer) -> str:
        """A point that the reader can find on the chart."""
        return f"{self.values[index]:.3g} {when(self.axis, self.places[index])}"

    def value_near(self, place: float) -> float:
        return self.values[np.abs(self.places - place).argmin()]

    def smooth(self) -> np.ndarray:
        """A running median, which ignores spikes and keeps sudden drops."""
        padded = np.pad(self.values, self.width // 2, mode="reflect")
        # A long curve's windows are thinned, so that memory grows only as the curve does.
        every = math.ceil(self.width / max(MIN_WINDOW, MEDIAN_CELLS // len(self)))
        return np.median(sliding_window_view(padded, self.width)[:, ::every], axis=1)

    def end(self) -> float:
        return float(np.median(self.values[-self.width :]))

    def noise(self, start: int = 0) -> float:
        """The standard deviation about the trend, from the median second difference."""
        bends = np.diff(self.values[max(0, min(start, len(self) - MIN_NOISE_POINTS)) :], n=2)
        return float(np.median(np.abs(bends))) / BEND_PER_NOISE if len(bends) else 0.0

    def last_levels(self, share: float, count: int = 2) -> tuple[list[float], int]:
        """The medians of the last stretches, each this share of the run, and their length."""
        length = max(2, round(len(self) * share))
        stretches = self.values[-count * length :].reshape(count, length)
        return np.median(stretches, axis=1).tolist(), length
