"""Initialisation, and faster forms of standard layers that compute the same function."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from losslab.errors import require


def initialise(net: nn.Module, init: Callable[[Tensor], Any] = nn.init.xavier_uniform_) -> None:
    """Glorot-uniform weights unless told otherwise, and zero biases, as Keras has them."""
    for layer in net.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            init(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def image_channels(input_shape: list[int], smallest: int) -> int:
    require(len(input_shape) == 3, f"model needs pictures, but data has the shape {input_shape}")
    size = min(input_shape[1:])
    require(size >= smallest, f"data.size={size} is too small: this model needs {smallest} or more")
    return input_shape[0]


class OneDNNLinear(nn.Linear):
    """Trains through oneDNN, which can be twice as fast as torch's default on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        plain = x.is_cpu and x.dim() == 2 and x.dtype == self.weight.dtype == torch.float32
        if (
            plain
            and self.training
            and not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
        ):
            return F.linear(x.contiguous().to_mkldnn(), self.weight, self.bias).to_dense()
        return super().forward(x)


def speed_up(model: nn.Module) -> None:
    """In place. Parameters and their names stay as they are."""
    for layer in model.modules():
        large = type(layer) is nn.Linear and layer.weight.numel() >= 100_000
        if large and torch.backends.mkldnn.is_available():
            layer.__class__ = OneDNNLinear
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
