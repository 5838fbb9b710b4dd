"""Classifier and Regressor: optional base classes that supply the steps and the optimizer."""

from collections.abc import Mapping
from typing import cast

import torch
import torch.nn.functional as F
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torchmetrics import Metric

from losslab.data.batches import Batch
from losslab.data.info import DataInfo
from losslab.lightning_patches.fast_logging import log_means
from losslab.models.metrics import StageMetrics
from losslab.models.optimizers import OptimizerConfig, make_optimizer

Scores = Mapping[str, Tensor | float]


class Supervised(LightningModule):
    """A module whose batches are (inputs, targets). Any hook can be overridden without `super()`."""

    net: nn.Module
    is_ensemble = False  # True for many models in one module, which `predict` and `export` refuse.

    def __init__(self, input_shape: list[int], optimizer: OptimizerConfig = None) -> None:
        super().__init__()
        self.save_hyperparameters()  # This saves the subclass's arguments too.
        self.example_input_array = torch.zeros(2, *input_shape)
        self.optimizer_config = optimizer or {"_target_": "torch.optim.Adam"}
        self.stage_metrics = StageMetrics()

    def add_metrics(self, metrics: Mapping[str, Metric]) -> None:
        """Adds torchmetrics, which are computed over a whole stage and logged as `<stage>/<name>`."""
        self.stage_metrics.add(metrics)

    def metric_inputs(self, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The predictions and targets in the form that the torchmetrics take."""
        return output.detach().float(), target

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x)

    def score(self, output: Tensor, target: Tensor) -> Scores | Tensor:
        """The batch's loss, or a dictionary of "loss" and other means over its samples."""
        raise NotImplementedError

    def step(self, batch: Batch, stage: str) -> Tensor:
        x, y = batch
        return self.log_scores(self(x), y, stage)

    def log_scores(self, output: Tensor, target: Tensor, stage: str) -> Tensor:
        """Scores a batch's output, logs the scores, and returns the loss."""
        scores = self.score(output, target)
        if not isinstance(scores, Mapping):
            scores = {"loss": scores}
        log_means(self, stage, scores, len(target))
        if self.stage_metrics.templates:
            self.stage_metrics.log(self, stage, *self.metric_inputs(output, target))
        return cast(Tensor, scores["loss"])

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        return self.step(batch, "train")

    def validation_step(self, batch: Batch, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        return self.step(batch, "val")

    def test_step(self, batch: Batch, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        return self.step(batch, "test")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return make_optimizer(self.optimizer_config, self.parameters())

    def check_data(self, info: DataInfo) -> None:
        """Raises ValueError, with the reason, if this model cannot train on such data."""


class Classifier(Supervised):
    """A model whose `net` gives one logit for each class, trained by cross-entropy."""

    label_smoothing = 0.0

    def score(self, output: Tensor, target: Tensor) -> Scores:
        return {
            "loss": F.cross_entropy(output, target, label_smoothing=self.label_smoothing),
            "acc": (output.argmax(dim=1) == target).float().mean(),
        }

    def metric_inputs(self, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        # torchmetrics would take a batch of logits that all lie between 0 and 1 for probabilities.
        logits = output.detach().float()
        has_logit_per_class = logits.numel() > target.numel()
        return logits.softmax(dim=1) if has_logit_per_class else logits.sigmoid(), target


class Regressor(Supervised):
    """A model whose `net` predicts numbers, trained by mean squared error."""

    def score(self, output: Tensor, target: Tensor) -> Scores:
        # Never broadcast: (n, 1) against (n,) would silently compare all pairs.
        return {"loss": F.mse_loss(output, target.reshape(output.shape))}

    def metric_inputs(self, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        output = output.reshape(len(output), -1).squeeze(1)  # (n,) for one target
        return output.detach().float(), target.reshape(output.shape)

    def check_data(self, info: DataInfo) -> None:
        if info.classes:
            raise ValueError("the data has classes, not values")
