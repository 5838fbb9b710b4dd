"""A run's history, and how its best row is chosen.

A history is a list of rows: one for each validation, and one for each epoch without a validation.
A row has keys only for what was measured.
"""

import math
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from losslab.errors import require

Row = dict[str, float]
Axis = Literal["epoch", "step"]
COUNTERS = ("epoch", "step", "lr")  # These columns are not metrics.
CODE_VERSION = "code_version"  # A column of the rows that were recorded after an edit of the code.
OTHER_LR_PREFIX = "lr/group"  # Further parameter groups log lr/group1, lr/group2 and so on.


@dataclass
class Monitor:
    """The metric that picks the best row, and whether it is minimised or maximised."""

    metric: str = "val/loss"
    mode: Literal["min", "max"] | None = None

    def __post_init__(self) -> None:
        if self.mode is None:
            name = re.sub(r"/dataloader_idx_\d+$", "", self.metric)
            known = name.endswith(("loss", "acc"))
            require(known, f"monitor.mode (min or max) is required for {self.metric!r}")
            self.mode = "min" if name.endswith("loss") else "max"

    def cost(self, row: Row) -> float:
        """The metric, signed so that lower is better. It is infinite if missing or not finite."""
        value = row.get(self.metric, math.nan)
        if not math.isfinite(value):
            return math.inf
        return value if self.mode == "min" else -value

    def improves(self, row: Row, best: Row | None) -> bool:
        """Whether `row` beats `best`. Until the metric is measured, any finite row does."""
        if not is_finite(row):
            return False
        if best is None or self.cost(best) == math.inf:
            return True
        if row.get(CODE_VERSION) != best.get(CODE_VERSION):  # The earlier score no longer holds.
            return self.cost(row) < math.inf
        return self.cost(row) < self.cost(best)

    def best(self, rows: list[Row]) -> Row | None:
        best = None
        for row in rows:
            if self.improves(row, best):
                best = row
        return best


def is_finite(row: Row) -> bool:
    return all(math.isfinite(row.get(name, 0)) for name in ("train/loss", "val/loss"))


def metrics_of(row: Row | None) -> Row:
    return {
        name: value
        for name, value in (row or {}).items()
        if name not in (*COUNTERS, CODE_VERSION) and not name.startswith(OTHER_LR_PREFIX)
    }


def validates_by_step(val_check_interval: object) -> bool:
    """Whether validation is scheduled by steps. Lightning reads 1.0 as an epoch, 1 as a batch."""
    return val_check_interval is not None and repr(val_check_interval) != "1.0"


def axis_of(rows: list[Row], val_check_interval: object = None) -> Axis:
    """The history's x axis: "step" if the run validated by steps, otherwise "epoch"."""
    epochs_repeat = len({row["epoch"] for row in rows}) < len(rows)
    by_step = epochs_repeat or validates_by_step(val_check_interval)
    return "step" if by_step and all("step" in row for row in rows) else "epoch"


def when(axis: Axis, x: float) -> str:
    return f"in epoch {x:g}" if axis == "epoch" else f"at step {x}"


def series(rows: list[Row], name: str, axis: Axis = "epoch") -> tuple[np.ndarray, np.ndarray]:
    """The epochs or steps at which `name` was measured, and its values."""
    measured = [row for row in rows if name in row]
    return (
        np.array([row[axis] for row in measured]),
        np.array([row[name] for row in measured], dtype=float),
    )
