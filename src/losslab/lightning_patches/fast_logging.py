"""How Classifier and Regressor log: like `self.log(on_epoch=True)`, at a twentieth of its cost.

One `self.log` call takes as long as a small model's whole step. So each mean is handed to Lightning
only once in an epoch, as a torchmetrics object, and later batches are added to that object
directly. Lightning then computes and resets it, and no hook of the module is needed.
"""

from collections.abc import Mapping
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torchmetrics import Metric

from losslab.accumulator import Accumulator, merge
from losslab.errors import Failure
from losslab.lightning_patches.typed import callbacks_of
from losslab.process.ranks import from_shards

# Lightning files each value under the hook that logs it. Ours go under this made-up hook, where
# they cannot clash with the module's own `self.log` calls.
OUR_HOOK = "means"
LONGEST_QUEUE = 1000


class FeedsLoggers(Callback):
    """A callback that gives the loggers these means itself, so that Lightning need not."""


class StageMeans:
    """The means of one epoch of one loader, by name."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.accumulators: dict[str, Accumulator] = {}
        self.merged: dict[str, float] | None = None

    def over_ranks(self) -> dict[str, float]:
        """One exchange serves all names, so a name that some ranks lack cannot hang the others."""
        if self.merged is None:
            totals = {name: each.add_queued() for name, each in self.accumulators.items()}
            self.merged = merge(from_shards(self.trainer, totals))
        return self.merged


class Mean(Metric):
    """One of `StageMeans`, in the form that Lightning takes."""

    def __init__(self, means: StageMeans, name: str) -> None:
        super().__init__(sync_on_compute=False, compute_with_cache=False)
        self.means, self.name = means, name
        self.accumulator = means.accumulators[name] = Accumulator()

    def add(self, value: Tensor, weight: int) -> None:
        self.accumulator.enqueue(value, weight)
        self.means.merged = None
        if len(self.accumulator.queue) > LONGEST_QUEUE:
            self.accumulator.add_queued()

    def update(self) -> None:
        """Only marks the metric as used. torchmetrics wraps this method, which makes it slow."""

    def compute(self) -> Tensor:
        return torch.tensor(self.means.over_ranks()[self.name], dtype=torch.float64)


def results_of(module: LightningModule) -> Any:
    """The collection that `self.log` writes to, or None outside Lightning's loops."""
    return module._trainer._results if module._trainer else None


def log_metric(module: LightningModule, name: str, metric: Metric, batch_size: int) -> None:
    to_loggers = not callbacks_of(module.trainer, FeedsLoggers)
    results_of(module).log(OUR_HOOK, name, metric, logger=to_loggers, batch_size=batch_size)


def log_means(
    module: LightningModule, stage: str, values: Mapping[str, Any], batch_size: int
) -> None:
    """Logs one batch's values as `<stage>/<name>`. Outside Lightning's loops, it does nothing."""
    if (results := results_of(module)) is None:
        return
    suffix = "" if results.dataloader_idx is None else f".{results.dataloader_idx}"
    record = getattr(results, "record_mean", None)  # Only our `LogRecorder` has this.
    for key, value in values.items():
        if value is None:
            continue
        name = f"{stage}/{key}"
        value = torch.as_tensor(value).detach().clone()  # It may be a parameter, which will change.
        if value.numel() != 1:
            raise Failure(f"score's {key!r} must be one number, and has the shape {[*value.shape]}")
        logged = results.get(f"{OUR_HOOK}.{name}{suffix}")
        mean = start_mean(module, name) if logged is None or logged.has_reset else logged.value
        mean.add(value, batch_size)
        if record:
            record(name, value, batch_size)


def start_mean(module: LightningModule, name: str) -> Mean:
    """Hands Lightning a new mean, which joins those that this epoch and loader have already."""
    open_values = (result.value for _, result in results_of(module).valid_items())
    means = next((each.means for each in open_values if isinstance(each, Mean)), None)
    mean = Mean(means or StageMeans(module.trainer), name)
    mean.update()
    log_metric(module, name, mean, batch_size=1)
    return mean
