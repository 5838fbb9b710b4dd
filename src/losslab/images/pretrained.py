"""Fine-tuning of any network from the timm library."""

from pathlib import Path
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from losslab.data.batches import samples_of
from losslab.errors import Failure, UsageError, require
from losslab.models.layers import channels_last, image_channels
from losslab.models.optimizers import OptimizerConfig, make_optimizer
from losslab.models.supervised import Classifier, Scores
from losslab.process.random_state import isolate_rng

# `load_weights` needs a seed that is unlikely to have initialised the weights in a user's file.
REFERENCE_SEED = 918_273_645


class Pretrained(Classifier):
    """A timm network with a new classification head. Its inputs are pixel values from 0 to 1.

    `pretrained` is true (weights from the Hugging Face Hub), the path of a weights file, or false.
    The weights load when training starts, so a model restored from a checkpoint works offline.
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
        import timm  # It is an optional dependency.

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
        return self.net((x - self.mean) / self.std)  # Broadcasting turns greyscale into RGB.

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
            # Loading draws random numbers. A resumed run skips it, yet must get the same numbers.
            with isolate_rng(self.device):
                self.load_weights(self.source)
            self.source = False

    def load_weights(self, source: bool | str) -> None:
        import timm

        overlay = None
        if isinstance(source, str):
            require(Path(source).is_file(), f"model.pretrained={source} is not a file")
            overlay = {"file": source, "custom_load": source.endswith(".npz")}
        # timm silently skips weights that the file lacks. To detect that, we build a second network
        # from the same seed without loading anything: a weight that is equal in both was skipped.
        torch.manual_seed(REFERENCE_SEED)
        reference = timm.create_model(self.name, **self.options)
        torch.manual_seed(REFERENCE_SEED)
        try:
            net = timm.create_model(self.name, True, pretrained_cfg_overlay=overlay, **self.options)
        except Exception as error:  # The Hub client and each file format raise different types.
            reason = str(error).strip().partition("\n")[0][:200]
            raise Failure(
                f"cannot load the weights of {self.name} ({reason}). "
                "Set model.pretrained to a weights file, or to false to train from scratch"
            ) from error
        for name, weight in backbone_of(net).items():
            starts_random = "weight" in name and weight.dim() > 1 and weight.std() > 0
            if starts_random and torch.equal(weight, reference.get_parameter(name)):
                raise Failure(f"cannot load the weights of {self.name}: the file lacks {name}")
        # The head keeps the initial weights that it got from the run's own seed.
        head_of(net).load_state_dict(head_of(self.net).state_dict())
        self.net.load_state_dict(net.state_dict())

    def on_train_start(self) -> None:
        if self.is_balanced:
            if (samples := samples_of(self.trainer.train_dataloader)) is None:
                raise UsageError("model.class_weights needs data that is held in `Samples`")
            counts = samples.y.bincount(minlength=len(self.class_weights))
            self.class_weights.copy_(counts.sum() / (len(counts) * counts.clamp(min=1)))

    def on_train_epoch_start(self) -> None:
        frozen = self.current_epoch < self.freeze_epochs
        self.net.train(not frozen)  # Eval mode also freezes batch norm's running statistics.
        # DDP expects a gradient for every weight that was trainable at the start. With several
        # ranks, `on_before_optimizer_step` freezes the backbone by discarding its gradients.
        if self.trainer.world_size == 1:
            for weight in self.backbone():
                weight.requires_grad = not frozen

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.current_epoch < self.freeze_epochs:
            for weight in self.backbone():
                weight.grad = None


def head_of(net: Any) -> nn.Module:
    """The classification head, or a list of both heads for a distilled network such as DeiT."""
    head = net.get_classifier()
    return nn.ModuleList(head) if isinstance(head, tuple) else head


def backbone_of(net: nn.Module) -> dict[str, nn.Parameter]:
    head = {id(weight) for weight in head_of(net).parameters()}
    return {name: weight for name, weight in net.named_parameters() if id(weight) not in head}
