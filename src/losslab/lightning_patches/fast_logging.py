"""`self.log(name, value, on_epoch=True)` at a twentieth of the cost, which is a small model's step.

A `Mean` is handed to Lightning once in each stage. Lightning computes and resets it when the stage
ends, as it does any torchmetrics object, so no hook of the module is needed.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule
from torch import Tensor, nn
from torchmetrics import Metric

from losslab.errors import Failure, UsageError

LONGEST_QUEUE = 256


class FeedsLoggers(Callback):
    """A callback that gives the loggers these values itself, so that Lightning need not."""


class Mean(Metric):
    """A weighted mean that queues its values, and so never waits for a GPU."""

    def __init__(self) -> None:
        super().__init__(sync_on_compute=False, compute_with_cache=False)
        self.queue: list[tuple[Tensor, int]] = []
        self.listener: Callable[[Tensor, int], None] | None = None  # the history, if there is one

    def add(self, value: Tensor, weight: int) -> None:
        self.queue.append((value, weight))
        if self.listener:
            self.listener(value, weight)
        if len(self.queue) > LONGEST_QUEUE:
            self.queue = [(self.compute(), sum(weight for _, weight in self.queue))]

    def update(self, value: Tensor, weight: int) -> None:  # torchmetrics wraps this one, at a cost
        self.add(value, weight)

    def compute(self) -> Tensor:
        values, weights = zip(*self.queue, strict=True)
        stacked = torch.hstack(values)
        shares = (torch.tensor(weights) / sum(weights)).to(stacked.device, non_blocking=True)
        return (stacked * shares).sum()

    def reset(self) -> None:
        self.queue = []


class StageMetrics(nn.ModuleDict):
    """A copy of each torchmetrics object for each stage and loader."""

    def __init__(self) -> None:
        super().__init__()
        self.templates: dict[str, Metric] = {}

    def add(self, metrics: Mapping[str, Metric]) -> None:
        self.templates |= metrics
        # Now, so that a resume inside an epoch finds them to restore.
        self.update({f"train/{name}/None": each.clone() for name, each in metrics.items()})

    def log(self, module: LightningModule, stage: str, output: Tensor, target: Tensor) -> None:
        if (results := results_of(module)) is None:
            return
        for name, template in self.templates.items():
            if (key := f"{stage}/{name}/{results.dataloader_idx}") not in self:
                self[key] = template.clone().to(output.device)
            metric: Any = self[key]
            try:
                metric.update(output, target)
            except (RuntimeError, ValueError) as error:
                raise UsageError(f"metrics.{name} does not fit this model: {error}") from error
            log_metric(module, f"{stage}/{name}", metric, len(target))


def results_of(module: LightningModule) -> Any:
    """Where `self.log` puts its values, or None outside Lightning's loops."""
    return module._trainer._results if module._trainer else None


def log_metric(module: LightningModule, name: str, metric: Metric, size: int) -> None:
    # Lightning files a value under the hook that logs it. With a made-up hook name, these cannot
    # clash with what the module logs itself.
    trainer: Any = module.trainer
    is_fed = any(isinstance(callback, FeedsLoggers) for callback in trainer.callbacks)
    results_of(module).log("means", name, metric, logger=not is_fed, batch_size=size)


def log_means(module: LightningModule, stage: str, values: Mapping[str, Any], size: int) -> None:
    """Log a batch's means as `<stage>/<name>`. Outside Lightning's loops, do nothing."""
    results = results_of(module)
    if results is None:
        return
    suffix = "" if results.dataloader_idx is None else f".{results.dataloader_idx}"
    for name, value in values.items():
        if value is None:
            continue
        value = torch.as_tensor(value).detach().clone()  # it may be a parameter, which will change
        if value.numel() != 1:
            raise Failure(
                f"score's {name!r} must be one number, and has the shape {[*value.shape]}"
            )
        logged = results.get(f"means.{stage}/{name}{suffix}")
        if logged is not None and not logged.has_reset:
            logged.value.add(value, size)
        else:
            mean = Mean()
            mean.update(value, size)
            log_metric(module, f"{stage}/{name}", mean, size)
