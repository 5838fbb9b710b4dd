"""The torchmetrics of a Classifier or Regressor, such as those of the `metrics` config group."""

from collections.abc import Mapping
from typing import Any

from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torchmetrics import Metric

from losslab.errors import UsageError
from losslab.lightning_patches.fast_logging import log_metric, results_of


class StageMetrics(nn.ModuleDict):
    """Keeps a separate copy of each metric for each stage and each loader."""

    def __init__(self) -> None:
        super().__init__()
        self.templates: dict[str, Metric] = {}

    def add(self, metrics: Mapping[str, Metric]) -> None:
        self.templates |= metrics
        # Training's copies are made now, so that a resume inside an epoch can restore their state.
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
