"""The fence example's MLP, alone and as many replicas trained at once."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import MLP

from losslab.analysis.history import Row
from losslab.errors import require
from losslab.models.speed import has_hooks
from losslab.models.supervised import OptimizerConfig
from losslab_examples.fence.many_steps import ManySteps

BY_VALUE = (nn.ELU, nn.GELU, nn.LeakyReLU, nn.ReLU, nn.Sigmoid, nn.SiLU, nn.Tanh)


def fence_net(input_shape: list[int], hidden: Sequence[int]) -> nn.Sequential:
    require(len(input_shape) == 1, f"model needs a table, but data has the shape {input_shape}")
    require(all(width >= 1 for width in hidden), "model.hidden must hold widths of 1 or more")
    leaky = partial(nn.LeakyReLU, inplace=True)
    return nn.Sequential(MLP(input_shape[0], [*hidden, 1], activation_layer=leaky), nn.Tanh())


def chain_of(net: nn.Module) -> list[nn.Module]:
    """The layers in order, if `run_chain` would compute what `net` does. Otherwise none."""
    parts = [part for _, part in net.named_modules(remove_duplicate=False)]
    chain = [part for part in parts if type(part) not in (nn.Sequential, MLP)]
    chain = [part for part in chain if not (type(part) is nn.Dropout and part.p == 0)]
    known = (type(p) in BY_VALUE or (type(p) is nn.Linear and p.bias is not None) for p in chain)
    return chain if all(known) and not any(map(has_hooks, parts)) else []


def run_chain(chain: list[nn.Module], x: Tensor, affine: Callable[[Any, Tensor], Tensor]) -> Tensor:
    """With samples on the last axis of `x`, where narrow layers are faster."""
    for layer in chain:
        x = affine(layer, x) if type(layer) is nn.Linear else layer.forward(x)
    return x.mT


def affine(layer: nn.Linear, x: Tensor) -> Tensor:
    return torch.addmm(layer.bias.unsqueeze(1), layer.weight, x)


class FenceMLP(ManySteps):
    def __init__(
        self,
        input_shape: list[int],
        hidden: Sequence[int] = (4, 10, 4),
        optimizer: OptimizerConfig = None,
    ) -> None:
        super().__init__(input_shape, optimizer)
        self.net = fence_net(input_shape, hidden)
        self.chain: list[nn.Module] = []  # filled during a training epoch
        self.single_threaded = max(hidden, default=1) <= 32  # sharing out would cost more

    def forward(self, x: Tensor) -> Tensor:  # (n, 2) -> (n, 1)
        return run_chain(self.chain, x.T, affine) if self.chain else self.net(x)

    def on_train_epoch_start(self) -> None:
        self.chain = chain_of(self.net) if self.speed_up_layers else []

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        self.chain = []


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
        chains = [chain_of(fence_net(input_shape, hidden)) for _ in range(replicas)]
        require(chains[0], "replicas take only Linear layers with biases and plain activations")
        self.chain = chains[0]  # for the order and the activations
        depths: list[Any] = [at for at in zip(*chains, strict=True) if type(at[0]) is nn.Linear]
        # (replicas, out, in) and (replicas, out, 1)
        self.weights = nn.ParameterList(torch.stack([n.weight for n in at]) for at in depths)
        self.biases = nn.ParameterList(torch.stack([n.bias[:, None] for n in at]) for at in depths)
        self.curves: dict[str, Tensor] = {}  # each replica's own: (epochs, replicas)

    def forward(self, x: Tensor) -> Tensor:  # (n, 2) -> (replicas, n, 1)
        pairs = zip(self.biases, self.weights, strict=True)
        x = x.T.contiguous().expand(self.replicas, -1, -1)
        return run_chain(self.chain, x, lambda _, x: torch.baddbmm(*next(pairs), x))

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
