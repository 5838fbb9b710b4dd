"""Any of timm's networks, to fine-tune."""

from pathlib import Path
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pytorch_lightning.utilities.seed import isolate_rng
from torch import Tensor, nn

from losslab.data.batches import samples_of
from losslab.errors import Failure, UsageError, require
from losslab.models.layers import channels_last, image_channels
from losslab.models.optimizers import OptimizerConfig, make_optimizer
from losslab.models.supervised import Classifier, Scores

BLANK_SEED = 918_273_645  # any that the weights in a file are unlikely to have been drawn with


class Pretrained(Classifier):
    """Takes pixels from 0 to 1. `pretrained` is true for the hub's weights, or a file of them.

    They are fetched when a fit starts, so a model that comes from a checkpoint needs no network.
    """

    def __init__(
        self,
        input_shape: list[int],
        num_classes: int,
        name: str = "resnet18.a1_in1k",
        pretrained: bool | str = True,
        freeze_epochs: int = 0,
        backbone_lr_scale: float = 1.0,
        class_weights: Literal["balanced"] | None = None,
        optimizer: OptimizerConfig = None,
    ) -> None:
        super().__init__(input_shape, optimizer)
        import timm  # an extra

        image_channels(input_shape, smallest=1)
        require(freeze_epochs >= 0, "model.freeze_epochs must be 0 or more")
        require(backbone_lr_scale >= 0, "model.backbone_lr_scale must be 0 or more")
        require(timm.is_model(name), f"model.name={name} is not among timm.list_pretrained()")
        self.name, self.source, self.freeze_epochs = name, pretrained, freeze_epochs
        self.backbone_lr_scale, self.is_balanced = backbone_lr_scale, bool(class_weights)
        self.options: dict[str, Any] = {"num_classes": num_classes}
        try:
            settings = timm.get_pretrained_cfg(name)
            if settings and settings.fixed_input_size:
                self.options["img_size"] = input_shape[1:]
            net: Any = timm.create_model(name, **self.options)
        except (AssertionError, RuntimeError) as error:
            raise UsageError(f"model.name={name}: {error}") from error
        self.net = net
        channels_last(net)
        self.mean = nn.Buffer(torch.tensor(net.pretrained_cfg["mean"]).view(-1, 1, 1))
        self.std = nn.Buffer(torch.tensor(net.pretrained_cfg["std"]).view(-1, 1, 1))
        self.class_weights = nn.Buffer(torch.ones(num_classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.net((x - self.mean) / self.std)  # grey becomes three channels here

    def score(self, output: Tensor, target: Tensor) -> Scores:
        scores = dict(super().score(output, target))
        if self.is_balanced:
            losses = F.cross_entropy(output, target, reduction="none")
            scores["loss"] = (losses * self.class_weights[target]).mean()
        return scores

    def backbone(self) -> list[nn.Parameter]:
        return list(backbone_of(self.net).values())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups = [{"params": [*head_of(self.net).parameters()]}, {"params": self.backbone()}]
        optimizer = make_optimizer(self.optimizer_config, groups)
        optimizer.param_groups[1]["lr"] *= self.backbone_lr_scale
        return optimizer

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.source = False

    def on_fit_start(self) -> None:
        if self.source:
            # Fetching draws random numbers. A resume fetches nothing, and must get the same ones.
            with isolate_rng():
                self.fetch(self.source)
            self.source = False

    def fetch(self, source: bool | str) -> None:
        import timm

        overlay = None
        if isinstance(source, str):
            require(Path(source).is_file(), f"model.pretrained={source} is not a file")
            overlay = {"file": source, "custom_load": source.endswith(".npz")}
        # timm passes over weights that a file lacks. To find those, compare with a network that
        # has the same random start and loads nothing.
        torch.manual_seed(BLANK_SEED)
        blank = timm.create_model(self.name, **self.options)
        torch.manual_seed(BLANK_SEED)
        try:
            net = timm.create_model(self.name, True, pretrained_cfg_overlay=overlay, **self.options)
        except Exception as error:  # the hub's client and each file format have their own kinds
            reason = str(error).strip().partition("\n")[0][:200]
            raise Failure(
                f"cannot load the weights of {self.name} ({reason}). "
                "model.pretrained takes a file of them, or false"
            ) from error
        for name, weight in backbone_of(net).items():
            starts_random = "weight" in name and weight.dim() > 1 and weight.std() > 0
            if starts_random and torch.equal(weight, blank.get_parameter(name)):
                raise Failure(f"cannot load the weights of {self.name}: {source} lacks {name}")
        head_of(net).load_state_dict(head_of(self.net).state_dict())  # the run's seed decides it
        self.net.load_state_dict(net.state_dict())

    def on_train_start(self) -> None:
        if self.is_balanced:
            if (samples := samples_of(self.trainer.train_dataloader)) is None:
                raise UsageError("model.class_weights needs data that is held in `Samples`")
            counts = samples.y.bincount(minlength=len(self.class_weights))
            self.class_weights.copy_(counts.sum() / (len(counts) * counts.clamp(min=1)))

    def on_train_epoch_start(self) -> None:
        frozen = self.current_epoch < self.freeze_epochs
        self.net.train(not frozen)  # batch norm keeps its statistics too
        if self.trainer.world_size == 1:  # DDP needs a gradient for each weight that it began with
            for weight in self.backbone():
                weight.requires_grad = not frozen

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.current_epoch < self.freeze_epochs:
            for weight in self.backbone():
                weight.grad = None


def head_of(net: Any) -> nn.Module:
    """Distilled networks have two."""
    head = net.get_classifier()
    return nn.ModuleList(head) if isinstance(head, tuple) else head


def backbone_of(net: nn.Module) -> dict[str, nn.Parameter]:
    head = {id(weight) for weight in head_of(net).parameters()}
    return {name: weight for name, weight in net.named_parameters() if id(weight) not in head}
