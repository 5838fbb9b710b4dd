"""Hears each value that is logged in training, with its batch size and its reduction.

Lightning publishes only the latest value of each name, and repeats it on steps that logged none.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from pytorch_lightning.trainer.connectors.logger_connector.result import _ResultCollection
from pytorch_lightning.utilities.data import extract_batch_size
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import Tensor
from torchmetrics import Metric

from losslab.lightning_patches.fast_logging import Mean


class Source(NamedTuple):
    hook: str
    name: str
    reduction: str = "mean"  # or sum, max, min
    by_step: bool = False  # whether loggers are to get it by step


class Tap(_ResultCollection):
    def __init__(self) -> None:
        super().__init__(training=True)
        self.listener: Callable[[Source, Tensor, int], None] = lambda *_: None
        self.metrics_logged: dict[str, Metric] = {}  # the listener takes them out
        self.restored: dict[str, Any] = {}

    @torch.compiler.disable
    def log(self, fx: str, name: str, value: Any, **options: Any) -> None:
        previous = self[key]._forward_cache if (key := f"{fx}.{name}") in self else None
        super().log(fx, name, value, **options)
        result = self[key]
        meta, size = result.meta, options.get("batch_size") or self.samples()
        source = Source(fx, name, meta.reduce_fx.__name__, meta.on_step and meta.logger)
        if isinstance(value, Mean):  # logged once in an epoch, and then added to directly
            value.listener = partial(self.listener, source)
            value.listener(*value.queue[0])
        elif isinstance(value, Metric):
            self.metrics_logged[name] = value
            latest = result._forward_cache  # this batch's, if the metric was called
            if isinstance(latest, Tensor) and latest is not previous and latest.numel() == 1:
                self.listener(source, latest.detach(), size)
        else:
            self.listener(source, value.detach(), size)
        if key in self.restored:
            self.add_sums(result, self.restored.pop(key))

    def samples(self) -> int:
        """In the running batch. One between batches, and for a batch with no tensor in it."""
        if self.batch_size is not None or self.batch is None:
            return self.batch_size or 1
        try:
            return extract_batch_size(self.batch)
        except MisconfigurationException:
            return 1

    def live_metrics(self) -> list[Metric]:
        return [each.value for each in self.values() if not (each.is_tensor or each.has_reset)]

    def open_sums(self) -> dict[str, Any]:
        """Lightning's own running values for this epoch, which its checkpoint leaves out."""
        sums = dict(self.restored)
        for key, result in self.items():
            if result.has_reset or not result.meta.on_epoch:
                continue
            if isinstance(result.value, Mean):
                sums[key] = [(float(value), weight) for value, weight in result.value.queue]
            elif result.is_tensor:
                sums[key] = {name: value.item() for name, value in result.metric_state.items()}
        return sums

    @staticmethod
    def add_sums(result: Any, saved: Any) -> None:
        if isinstance(mean := result.value, Mean):
            new = mean.queue[0][0]
            mean.queue[:0] = [(new.new_tensor(value), weight) for value, weight in saved]
        elif result.meta.is_max_reduction or result.meta.is_min_reduction:
            result.value = result.meta.reduce_fx(result.value, torch.tensor(saved["value"]))
        else:
            for name, value in saved.items():
                setattr(result, name, getattr(result, name) + value)
