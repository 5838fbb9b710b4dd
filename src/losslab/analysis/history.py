"""A history is a list of rows, one an epoch. A row lacks the keys that were not measured."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from losslab.errors import require

Row = dict[str, float]
COUNTERS = ("epoch", "step", "lr")  # the columns that are not metrics


@dataclass
class Monitor:
    """What "best" means."""

    metric: str = "val/loss"
    mode: Literal["min", "max"] | None = None

    def __post_init__(self) -> None:
        if self.mode is None:
            known = self.metric.endswith(("loss", "acc"))
            require(known, f"monitor.mode (min or max) is required for {self.metric!r}")
            self.mode = "min" if self.metric.endswith("loss") else "max"

    def cost(self, row: Row) -> float:
        """Lower is better. Infinite where the metric is missing or not finite."""
        value = row.get(self.metric, math.nan)
        if not math.isfinite(value):
            return math.inf
        return value if self.mode == "min" else -value

    def improves(self, row: Row, best: Row | None) -> bool:
        """Until the metric has been measured, the latest sound epoch is the best."""
        if not is_finite(row):
            return False
        return best is None or self.cost(best) == math.inf or self.cost(row) < self.cost(best)

    def best(self, rows: list[Row]) -> Row | None:
        best = None
        for row in rows:
            if self.improves(row, best):
                best = row
        return best


def is_finite(row: Row) -> bool:
    return all(math.isfinite(row.get(name, 0)) for name in ("train/loss", "val/loss"))


def metrics_of(row: Row | None) -> Row:
    return {name: value for name, value in (row or {}).items() if name not in COUNTERS}


def series(rows: list[Row], name: str) -> tuple[np.ndarray, np.ndarray]:
    """The epochs in which `name` was measured, and its values."""
    measured = [row for row in rows if name in row]
    return (
        np.array([row["epoch"] for row in measured], dtype=int),
        np.array([row[name] for row in measured], dtype=float),
    )
