"""The fence example's models: one MLP, and many copies of it that train at once."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import MLP

from losslab.errors import require
from losslab.models import OptimizerConfig
from losslab_examples.fence.many_steps import ManySteps


def fence_net(input_shape: list[int], hidden: Sequence[int]) -> nn.Sequential:
    require(len(input_shape) == 1, f"model needs a table, but data has the shape {input_shape}")
    require(all(width >= 1 for width in hidden), "model.hidden must hold widths of 1 or more")
    return nn.Sequential(MLP(input_shape[0], [*hidden, 1], None, nn.LeakyReLU), nn.Tanh())


class FenceMLP(ManySteps):
    def __init__(
        self,
        input_shape: list[int],
        hidden: Sequence[int] = (4, 10, 4),
        many_steps: bool = True,
        optimizer: OptimizerConfig = None,
    ) -> None:
        super().__init__(input_shape, optimizer)
        self.net, self.many_steps = fence_net(input_shape, hidden), many_steps
        # For layers this narrow, dividing the work among threads costs more than it saves.
        self.single_threaded = max(hidden, default=1) <= 32


class Replicas(ManySteps):
    """Many independently initialised MLPs that train side by side.

    Their weights are stacked, so one batched matrix product computes a layer for all of them.
    """

    is_ensemble = True

    def __init__(
        self,
        input_shape: list[int],
        replicas: int = 32,
        hidden: Sequence[int] = (4, 10, 4),
        many_steps: bool = True,
        optimizer: OptimizerConfig = None,
    ) -> None:
        super().__init__(input_shape, optimizer)
        require(1 <= replicas <= 4096, "model.replicas must be from 1 to 4096")
        self.replicas, self.many_steps = replicas, many_steps
        nets = [fence_net(input_shape, hidden).parameters() for _ in range(replicas)]
        stacked = [torch.stack(same) for same in zip(*nets, strict=True)]
        self.weights = nn.ParameterList(stacked[::2])  # (replicas, out, in)
        self.biases = nn.ParameterList(bias[..., None] for bias in stacked[1::2])

    def forward(self, x: Tensor) -> Tensor:  # (n, 2) -> (replicas, n, 1)
        # Narrow layers run faster with the samples in the last dimension: (replicas, 2, n).
        x = x.T.contiguous().expand(self.replicas, -1, -1)
        for depth, (bias, weight) in enumerate(zip(self.biases, self.weights, strict=True)):
            x = torch.baddbmm(bias, weight, F.leaky_relu_(x) if depth else x)
        return x.tanh().mT

    def score(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        total = F.mse_loss(output, target.expand_as(output), reduction="sum") / len(target)
        # The logged value is the mean over replicas, but the gradient is that of their sum, so
        # each replica gets the same update as if it trained alone.
        return {"loss": total - total.detach() + total.detach() / self.replicas}

    def on_fit_start(self) -> None:
        clipped = self.trainer.gradient_clip_val
        require(not clipped, "trainer.gradient_clip_val would couple replicas")
