"""One loss curve, with the outlier-resistant statistics that the findings are based on."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from losslab.curves.history import Axis, Row, series, when

WINDOWS_PER_CURVE = 20  # The curve is this many times as long as the running median's window.
MAX_MEDIAN_VALUES = 2_000_000  # Windows are subsampled if together they hold more values than this.
MIN_WINDOW_SAMPLES = 21  # A subsampled window keeps about this many values, or more.
SECOND_DIFF_PER_SIGMA = 1.65  # Unit Gaussian noise has this median absolute second difference.
MIN_NOISE_POINTS = 6


class Curve:
    """The finite values of one logged metric, and the epochs or steps (`xs`) that they are from."""

    def __init__(self, rows: list[Row], name: str, axis: Axis) -> None:
        self.name, self.axis = name, axis
        xs, values = series(rows, name, axis)
        self.xs, self.values = xs[np.isfinite(values)], values[np.isfinite(values)]
        self.window = max(3, len(self.values) // WINDOWS_PER_CURVE | 1)  # `| 1` makes it odd.

    def __len__(self) -> int:
        return len(self.values)

    def point(self, index: int | np.integer) -> str:
        """One point as text, such as "0.25 in epoch 7"."""
        return f"{self.values[index]:.3g} {when(self.axis, self.xs[index])}"

    def value_near(self, x: float) -> float:
        return self.values[np.abs(self.xs - x).argmin()]

    def smooth(self) -> np.ndarray:
        """A running median, which ignores spikes and keeps sudden drops."""
        padded = np.pad(self.values, self.window // 2, mode="reflect")
        # A long curve's windows are subsampled, so that memory grows linearly with its length.
        stride = math.ceil(self.window / max(MIN_WINDOW_SAMPLES, MAX_MEDIAN_VALUES // len(self)))
        return np.median(sliding_window_view(padded, self.window)[:, ::stride], axis=1)

    def end(self) -> float:
        """The final loss, taken as the median of the last window."""
        return float(np.median(self.values[-self.window :]))

    def noise(self, start: int = 0) -> float:
        """The standard deviation around the trend from index `start` on, by second differences."""
        diffs = np.diff(self.values[max(0, min(start, len(self) - MIN_NOISE_POINTS)) :], n=2)
        return float(np.median(np.abs(diffs))) / SECOND_DIFF_PER_SIGMA if len(diffs) else 0.0

    def last_medians(self, fraction: float, count: int = 2) -> tuple[list[float], int]:
        """The medians of the last `count` windows, each `fraction` of the run, and their length."""
        length = max(2, round(len(self) * fraction))
        windows = self.values[-count * length :].reshape(count, length)
        return np.median(windows, axis=1).tolist(), length
