"""The fence example's MLP, alone and as many replicas trained at once."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import MLP

from losslab.analysis.history import Row
from losslab.errors import require
from losslab.models.many_steps import ManySteps
from losslab.models.supervised import OptimizerConfig


def fence_net(input_shape: list[int], hidden: Sequence[int]) -> nn.Sequential:
    require(len(input_shape) == 1, f"model needs a table, but data has the shape {input_shape}")
    require(all(width >= 1 for width in hidden), "model.hidden must hold widths of 1 or more")
    return nn.Sequential(
        MLP(input_shape[0], [*hidden, 1], activation_layer=nn.LeakyReLU), nn.Tanh()
    )


def linear_layers(net: nn.Module) -> list[nn.Linear]:
    return [layer for layer in net.modules() if isinstance(layer, nn.Linear)]


def run_layers(layers: list[tuple[Tensor, Tensor]], x: Tensor, affine: Any) -> Tensor:
    """What `fence_net` computes, with samples on the last axis, where narrow layers are faster."""
    for weight, bias in layers[:-1]:
        x = F.leaky_relu_(affine(bias, weight, x))
    weight, bias = layers[-1]
    return affine(bias, weight, x).tanh().mT


class FenceMLP(ManySteps):
    def __init__(
        self,
        input_shape: list[int],
        hidden: Sequence[int] = (4, 10, 4),
        optimizer: OptimizerConfig = None,
    ) -> None:
        super().__init__(input_shape, optimizer)
        self.net = fence_net(input_shape, hidden)
        self.layers = linear_layers(self.net)
        self.single_threaded = max(hidden, default=1) <= 32  # sharing out would cost more

    def forward(self, x: Tensor) -> Tensor:  # (n, 2) -> (n, 1)
        layers = [(layer.weight, layer.bias.unsqueeze(1)) for layer in self.layers]
        return run_layers(layers, x.T, torch.addmm)


class Replicas(ManySteps):
    """Independent initialisations, stacked so that one batched product serves a layer of all."""

    is_ensemble = True

    def __init__(
        self,
        input_shape: list[int],
        replicas: int = 32,
        hidden: Sequence[int] = (4, 10, 4),
        optimizer: OptimizerConfig = None,
    ) -> None:
        super().__init__(input_shape, optimizer)
        require(1 <= replicas <= 4096, "model.replicas must be from 1 to 4096")
        self.replicas = replicas
        nets = [linear_layers(fence_net(input_shape, hidden)) for _ in range(replicas)]
        depths = list(zip(*nets, strict=True))
        # (replicas, out, in) and (replicas, out, 1)
        self.weights = nn.ParameterList(torch.stack([n.weight for n in at]) for at in depths)
        self.biases = nn.ParameterList(torch.stack([n.bias[:, None] for n in at]) for at in depths)
        self.curves: dict[str, Tensor] = {}  # each replica's own: (epochs, replicas)

    def forward(self, x: Tensor) -> Tensor:  # (n, 2) -> (replicas, n, 1)
        layers = list(zip(self.weights, self.biases, strict=True))
        return run_layers(layers, x.T.contiguous().expand(self.replicas, -1, -1), torch.baddbmm)

    def score(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        total = F.mse_loss(output, target.expand_as(output), reduction="sum") / len(target)
        # The mean's value with the sum's gradient, so that each replica steps as it would alone.
        return {"loss": total - total.detach() + total.detach() / self.replicas}

    def setup(self, stage: str) -> None:
        super().setup(stage)
        require(
            not self.trainer.gradient_clip_val, "trainer.gradient_clip_val would couple replicas"
        )

    @torch.no_grad()
    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        for name in ("train", "val"):
            x, y = (t.to(self.weights[0]) for t in vars(self.trainer)["datamodule"].splits[name])
            losses = (self(x) - y).square().mean(dim=(1, 2)).float().cpu()[None]
            self.curves[name] = torch.cat([self.curves.get(name, losses[:0]), losses])

    def history_of(self, replica: int) -> list[Row]:
        pairs = zip(*(self.curves[k][:, replica].tolist() for k in ("train", "val")), strict=True)
        return [{"epoch": i, "train/loss": t, "val/loss": v} for i, (t, v) in enumerate(pairs)]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["curves"] = self.curves

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self._trainer:  # a resume, and not another run's `init_from`
            self.curves = checkpoint["curves"]
