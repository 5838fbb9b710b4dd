"""The value of each training torchmetric over the batches of one row of the history.

The module's metric object covers the epoch so far, and must stay as it is. In a run by epochs, that
is the value we want. In a run by steps, we add up what each batch has added to the metric's state,
which is possible for the usual metrics, as they keep only sums and lists.
"""

import copy
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.data import dim_zero_sum

from losslab.lightning_patches.log_recorder import Source

State = dict[str, Any]  # A metric's tensors and lists, by name.


class Snapshot(NamedTuple):
    updates: int
    state: State  # A copy of each sum, and the length of each list.


class RowMetrics:
    def __init__(self, module: LightningModule, by_step: bool) -> None:
        self.module, self.by_step = module, by_step
        self.followed: dict[Source, str] = {}  # The metrics that we add up, by path in the module.
        self.snapshots: dict[Source, Snapshot] = {}  # Only while a batch is running.
        self.gains: dict[Source, State] = {}  # What this row's batches have added to them.
        self.waiting: dict[Source, Metric] = {}  # Other metrics, until `compute_waiting`.
        self.computed: dict[Source, float] = {}
        self.is_in_batch = False

    def metric(self, source: Source) -> Any:
        return self.module.get_submodule(self.followed[source])

    def start_batch(self) -> None:
        self.snapshots = {source: snapshot(self.metric(source)) for source in self.followed}
        self.is_in_batch = True

    def note_logged(self, source: Source, metric: Metric) -> None:
        if (
            self.by_step
            and self.is_in_batch
            and source not in self.followed
            and is_additive(metric)
        ):
            for path, each in self.module.named_modules():
                if each is metric:
                    self.followed[source] = path
        if source in self.followed:
            self.add_gain(source, may_have_restarted=True)
        else:
            self.waiting[source] = metric

    def end_batch(self) -> None:
        for source in self.followed:  # A step may update a metric after logging it.
            self.add_gain(source, may_have_restarted=False)
        self.is_in_batch = False

    def add_gain(self, source: Source, may_have_restarted: bool) -> None:
        """Adds what the metric has gained since its snapshot to this row's total."""
        metric = self.metric(source)
        before, now = self.snapshots.get(source, Snapshot(0, {})), snapshot(metric)
        self.snapshots[source] = now
        if now.updates == before.updates and not (may_have_restarted and differ(before, now)):
            return
        start = before.state if now.updates > before.updates else {}  # Otherwise it was reset.
        if now.updates:
            gain = self.gains.setdefault(source, {})
            for key, value in metric.metric_state.items():
                if isinstance(value, list):
                    gain.setdefault(key, []).extend(value[start.get(key, 0) :])
                else:
                    gain[key] = gain.get(key, 0) + (value - start.get(key, 0))

    def compute_waiting(self) -> None:
        """Call this on all ranks, before any hook that may reset a metric."""
        for source, metric in self.waiting.items():
            if metric.update_called or not metric.metric_state:  # `1 - f1` has no state of its own.
                self.computed |= computed(source, metric, {})
        self.waiting = {}

    def values(self) -> dict[Source, float]:
        """Call this on all ranks."""
        self.compute_waiting()
        values = dict(self.computed)
        for source, gain in self.gains.items():
            values |= computed(source, self.metric(source), gain)
        return values

    def start_row(self) -> None:
        self.gains, self.computed = {}, {}

    def state_dict(self) -> dict[str, Any]:
        parts: dict[str, dict[Source, Any]] = {
            "followed": self.followed,
            "gains": self.gains,
            "computed": self.computed,
        }
        plain = {
            name: {(*key,): each for key, each in part.items()} for name, part in parts.items()
        }
        return move_data_to_device(plain, "cpu")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = move_data_to_device(state, self.module.trainer.strategy.root_device)
        self.followed, self.gains, self.computed = (
            {Source(*key): each for key, each in state.get(name, {}).items()}
            for name in ("followed", "gains", "computed")
        )


def is_additive(metric: Metric) -> bool:
    """Whether its state is only sums and lists. Any other metric is given for the epoch so far."""
    wraps_another = any(isinstance(part, Metric) for part in [*metric.modules()][1:])
    return not wraps_another and all(
        isinstance(value, list) or metric._reductions[key] is dim_zero_sum
        for key, value in metric.metric_state.items()
    )


def snapshot(metric: Metric) -> Snapshot:
    items = metric.metric_state.items()
    state = {key: len(each) if isinstance(each, list) else each.clone() for key, each in items}
    return Snapshot(metric.update_count, state)


def differ(one: Snapshot, other: Snapshot) -> bool:
    pairs = ((torch.as_tensor(one.state[k]), torch.as_tensor(other.state[k])) for k in one.state)
    return not all(torch.equal(*pair) for pair in pairs)


def computed(source: Source, metric: Metric, state: State) -> dict[Source, float]:
    """The metric's value with `state` in place of its own, or nothing if it has no such value."""
    stand_in = copy.copy(metric)
    vars(stand_in).update(state, _computed=None)
    with suppress(ValueError):  # A row may have too few samples, as one is for R².
        value = stand_in.compute()
        if isinstance(value, Tensor) and value.numel() == 1:
            return {source: float(value)}
    return {}
