"""The step that training, validation and testing share."""

from collections import defaultdict
from typing import Any, cast

import torch
import torch.nn.functional as F
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from losslab.data.batches import Batch
from losslab.models.optimizers import make_optimizer
from losslab.models.speed import restore, speed_up

# Plain data, such as {"_target_": "torch.optim.SGD", "lr": 0.1}. None is Adam at its defaults.
OptimizerConfig = dict[str, Any] | None


class Supervised(LightningModule):
    net: nn.Module
    speed_up_layers = True  # see speed.py

    def __init__(self, input_shape: list[int], optimizer: OptimizerConfig = None) -> None:
        super().__init__()
        self.save_hyperparameters()  # the subclass's arguments too
        self.example_input_array = torch.zeros(2, *input_shape)
        self.optimizer_config = optimizer or {"_target_": "torch.optim.Adam"}
        self.scores: dict[str, list[tuple[dict[str, Tensor], int]]] = defaultdict(list)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_current_fx_name":  # the running hook's: set 45 times a step, never to a layer
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x)

    def score(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        """A batch's means: "loss", and whatever else should be logged."""
        raise NotImplementedError

    def step(self, batch: Batch, stage: str) -> Tensor:
        x, y = batch
        scores = self.score(self(x), y)
        # Kept for the epoch's end, because `self.log` costs as much as a small model's step.
        self.scores[stage].append(({k: v.detach() for k, v in scores.items()}, len(y)))
        if len(self.scores[stage]) > 256:
            self.scores[stage] = [self.pooled(stage)]
        return scores["loss"]

    def pooled(self, stage: str) -> tuple[dict[str, Tensor], int]:
        """Takes the stage's scores, as means weighted by batch size, and their sample count."""
        scores, sizes = zip(*self.scores.pop(stage), strict=True)
        weights = (torch.tensor(sizes) / sum(sizes)).to(self.device, non_blocking=True)
        stacked = {name: torch.stack([each[name].float() for each in scores]) for name in scores[0]}
        return {name: (values * weights).sum() for name, values in stacked.items()}, sum(sizes)

    def log_means(self, stage: str) -> None:
        if self.scores[stage]:
            means, count = self.pooled(stage)
            self.log_dict({f"{stage}/{name}": v for name, v in means.items()}, batch_size=count)

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        return self.step(batch, "train")

    def validation_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        return self.step(batch, "val")

    def test_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        return self.step(batch, "test")

    def on_train_epoch_end(self) -> None:
        self.log_means("train")

    def on_validation_epoch_end(self) -> None:
        self.log_means("val")

    def on_test_epoch_end(self) -> None:
        self.log_means("test")

    def setup(self, stage: str) -> None:
        self.scores.clear()
        if self.speed_up_layers:
            speed_up(self, self.example_error)

    def teardown(self, stage: str) -> None:
        restore(self)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Lightning cannot clip fused gradients under float16's loss scaling.
        scaled = self._trainer is not None and self.trainer.precision == "16-mixed"
        return make_optimizer(self.optimizer_config, list(self.parameters()), fuse=not scaled)

    def misfit(self, facts: dict[str, Any]) -> str | None:
        """Why this model cannot train on data with these facts, if it cannot."""
        return self.example_error()

    @torch.no_grad()
    def example_error(self) -> str | None:
        modes = {module: module.training for module in self.modules()}
        try:
            self.eval().forward(cast(Tensor, self.example_input_array))
        except (RuntimeError, ValueError) as error:
            return str(error).partition("\n")[0]
        finally:
            for module, mode in modes.items():
                module.training = mode
        return None


class Classifier(Supervised):
    """`net` gives one logit a class."""

    label_smoothing = 0.0

    def score(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        return {
            "loss": F.cross_entropy(output, target, label_smoothing=self.label_smoothing),
            "acc": (output.argmax(dim=1) == target).float().mean(),
        }


class Regressor(Supervised):
    """`net` gives the target, which is scored by mean squared error."""

    def score(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        # Never broadcast: (n, 1) against (n,) would silently compare all pairs.
        return {"loss": F.mse_loss(output, target.reshape(output.shape))}

    def misfit(self, facts: dict[str, Any]) -> str | None:
        return "the data has classes, not values" if "classes" in facts else super().misfit(facts)
