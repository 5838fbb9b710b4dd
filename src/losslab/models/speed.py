"""Faster forms of standard layers. The function, the parameters and their names stay the same."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class OneDNNLinear(nn.Linear):
    """Trains through oneDNN, which can be twice as fast as torch's default on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        plain = x.is_cpu and x.dim() == 2 and x.dtype == self.weight.dtype == torch.float32
        rewritten = torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()
        if self.training and plain and not rewritten:
            return F.linear(x.contiguous().to_mkldnn(), self.weight, self.bias).to_dense()
        return super().forward(x)


def speed_up(model: nn.Module, fails: Callable[[], object]) -> None:
    """In place. `fails` tries the model on an example."""
    for layer in list(model.modules()):
        large = type(layer) is nn.Linear and layer.weight.numel() >= 100_000
        if large and torch.backends.mkldnn.is_available():
            layer.__class__ = OneDNNLinear
        if type(layer) is nn.Sequential:
            pool_first(layer)

    filters = [layer.weight for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    originals = [weight.data for weight in filters]
    for weight in filters:
        weight.data = weight.data.to(memory_format=torch.channels_last)
    if filters and fails():  # as a `forward` does that calls `view` on a convolution's output
        for weight, original in zip(filters, originals, strict=True):
            weight.data = original


def pool_first(layers: nn.Sequential) -> None:
    """ReLU and max pooling commute, and after pooling there are a quarter of the values."""
    for at in range(len(layers) - 1):
        relu, pool = layers[at], layers[at + 1]
        if type(relu) is nn.ReLU and type(pool) is nn.MaxPool2d and not pool.return_indices:
            layers[at], layers[at + 1] = pool, relu
