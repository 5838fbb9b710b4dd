"""A training torchmetric's value over the batches of one row of the history.

The module's metric object covers the epoch so far, and must stay as it is. Most metrics keep only
sums and lists, so a row's part is their state at the row's end less their state at its start.
"""

import copy
from typing import Any

from pytorch_lightning import LightningModule
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.data import dim_zero_sum

from losslab.curves.history import Row
from losslab.lightning_patches.log_recorder import Source

State = dict[str, Any]  # A metric's tensors and lists, by name.


class MetricWindow:
    def __init__(self) -> None:
        # For each metric, by its path in the module: its update count and state at the start.
        self.starts: dict[str, tuple[int, State]] | None = None
        self.parts: dict[str, State] = {}  # What the row's batches have added, by logged name.
        self.values: Row = {}

    def mark_start(self, module: LightningModule) -> None:
        """Called before each batch. It notes the states once after each `collect`."""
        if self.starts is None:
            self.starts = {
                path: (metric.update_count, snapshot(metric))
                for path, metric in module.named_modules()
                if isinstance(metric, Metric) and metric.update_called and is_additive(metric)
            }

    def collect(self, module: LightningModule, logged: dict[Source, Metric]) -> None:
        """Updates `values`. Call it before anything that may reset a metric, on all ranks."""
        starts, self.starts = self.starts, None
        paths = {id(part): path for path, part in module.named_modules()} if logged else {}
        for source, metric in logged.items():
            if not metric.update_called:
                continue
            state = metric.metric_state
            if starts is not None and is_additive(metric):
                count, start = starts.get(paths.get(id(metric), ""), (0, {}))
                was_reset = metric.update_count <= count
                state = self.extend(source.name, metric, {} if was_reset else start)
            value = compute_from(metric, state)
            if isinstance(value, Tensor) and value.numel() == 1:
                self.values[source.name] = float(value)

    def extend(self, name: str, metric: Metric, start: State) -> State:
        """Adds what the metric has gained since `start` to the row's part, and returns that."""
        part = move_data_to_device(self.parts.get(name, {}), metric.device)
        for key, now in metric.metric_state.items():
            if isinstance(now, list):
                part[key] = part.get(key, []) + now[start.get(key, 0) :]
            else:
                part[key] = (
                    part.get(key, 0) + now - move_data_to_device(start.get(key, 0), now.device)
                )
        self.parts[name] = part
        return part

    def state_dict(self) -> dict[str, Any]:
        state = {"starts": self.starts, "parts": self.parts, "values": self.values}
        return move_data_to_device(state, "cpu")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.starts, self.parts, self.values = state["starts"], state["parts"], state["values"]


def is_additive(metric: Metric) -> bool:
    """Whether its state is only sums and lists. Any other metric is given for the epoch so far."""
    wraps_another = any(isinstance(part, Metric) for part in [*metric.modules()][1:])
    return not wraps_another and all(
        isinstance(value, list) or metric._reductions[key] is dim_zero_sum
        for key, value in metric.metric_state.items()
    )


def snapshot(metric: Metric) -> State:
    """A copy of each sum, and the length of each list."""
    state = metric.metric_state
    return {
        key: len(each) if isinstance(each, list) else each.clone() for key, each in state.items()
    }


def compute_from(metric: Metric, state: State) -> Any:
    stand_in = copy.copy(metric)
    vars(stand_in).update(state, _computed=None)
    return stand_in.compute()
