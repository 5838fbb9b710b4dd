"""Passes each value that is logged in training to the history, with its batch size and reduction.

Lightning's public `callback_metrics` cannot serve: it has only the latest value of each name, and
repeats that on steps that logged none.
"""

from typing import Any, NamedTuple, Protocol

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.trainer.connectors.logger_connector.result import _ResultCollection
from pytorch_lightning.utilities.data import extract_batch_size
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import Tensor
from torchmetrics import Metric

from losslab.lightning_patches.fast_logging import OUR_HOOK, Mean


class Source(NamedTuple):
    """Where a logged value comes from, and how it is to be reduced."""

    hook: str
    name: str
    reduction: str = "mean"  # or "sum", "max" or "min"
    on_step: bool = False  # Whether the loggers are to get it step by step.


class Listener(Protocol):
    def record(self, source: Source, value: Tensor, batch_size: int) -> None: ...

    def record_metric_object(self, source: Source, metric: Metric) -> None: ...


class LogRecorder(_ResultCollection):
    """Takes the place of the collection that `self.log` writes to in training."""

    def __init__(self) -> None:
        super().__init__(training=True)
        self.listener: Listener | None = None
        self.saved_totals: dict[str, Any] = {}  # From a checkpoint, until their names are logged.

    def listen(self, listener: Listener) -> None:
        self.listener = listener

    @torch.compiler.disable
    def log(self, fx: str, name: str, value: Any, **options: Any) -> None:
        key = f"{fx}.{name}"
        previous = self[key]._forward_cache if key in self else None
        super().log(fx, name, value, **options)
        result = self[key]
        meta, batch_size = result.meta, options.get("batch_size") or self.current_batch_size()
        source = Source(fx, name, meta.reduce_fx.__name__, meta.on_step and meta.logger)
        if self.listener and isinstance(value, Tensor):
            self.listener.record(source, value.detach(), batch_size)
        elif self.listener and not isinstance(value, Mean):
            self.listener.record_metric_object(source, value)
            of_batch = result._forward_cache  # It is new if the metric was called on this batch.
            if isinstance(of_batch, Tensor) and of_batch is not previous and of_batch.numel() == 1:
                self.listener.record(source, of_batch.detach(), batch_size)
        if key in self.saved_totals:
            add_saved_total(result, self.saved_totals.pop(key))

    def record_mean(self, name: str, value: Tensor, batch_size: int) -> None:
        if self.listener:
            self.listener.record(Source(OUR_HOOK, name), value, batch_size)

    def current_batch_size(self) -> int:
        """The number of samples in the batch. It is 1 between batches, or if there is no tensor."""
        if self.batch_size is not None or self.batch is None:
            return self.batch_size or 1
        try:
            return extract_batch_size(self.batch)
        except MisconfigurationException:
            return 1

    def metrics_to_be_reset(self) -> list[Metric]:
        """The torchmetrics objects that Lightning will reset when this epoch ends."""
        return [each.value for each in self.values() if not (each.is_tensor or each.has_reset)]

    def epoch_totals(self) -> dict[str, Any]:
        """Lightning's running totals for `on_epoch=True`, which its own checkpoint leaves out."""
        totals = dict(self.saved_totals)
        for key, result in self.items():
            if result.has_reset or not result.meta.on_epoch:
                continue
            if isinstance(result.value, Mean):
                accumulator = result.value.accumulator.add_queued()
                totals[key] = [(accumulator.value, accumulator.weight)]
            elif result.is_tensor:
                totals[key] = {name: value.item() for name, value in result.metric_state.items()}
        return totals

    def load_epoch_totals(self, totals: dict[str, Any]) -> None:
        self.saved_totals = totals


def add_saved_total(result: Any, saved: Any) -> None:
    if isinstance(result.value, Mean):
        for value, weight in saved:
            result.value.accumulator.add(value, weight)
    elif result.meta.is_max_reduction or result.meta.is_min_reduction:
        result.value = result.meta.reduce_fx(result.value, result.value.new_tensor(saved["value"]))
    else:
        for name, value in saved.items():
            setattr(result, name, getattr(result, name) + value)


def names_logged_by_module(trainer: Trainer) -> set[str]:
    """Every name that `self.log` has been given so far, in training or in validation."""
    loop = trainer.fit_loop.epoch_loop
    results = [*loop._results.values(), *loop.val_loop._results.values()]
    return {result.meta.name for result in results if not result.meta.fx.startswith(OUR_HOOK)}
