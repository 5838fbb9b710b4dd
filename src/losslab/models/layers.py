"""Building blocks for image models."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from losslab.errors import require

MIN_ROWS = 16  # with fewer, a plain product is quicker


def initialise(net: nn.Module, init: Callable[[Tensor], Any] = nn.init.xavier_uniform_) -> None:
    """Glorot-uniform weights unless told otherwise, and zero biases, as Keras has them."""
    for layer in net.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            init(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def channels_last(net: nn.Module) -> None:
    """Convolutions then give channels-last tensors, which pool several times as fast on a CPU.

    The values are the same, but `view` raises on such a tensor where `reshape` works.
    """
    net.to(memory_format=torch.channels_last)


def image_channels(input_shape: list[int], smallest: int) -> int:
    require(len(input_shape) == 3, f"model needs pictures, but data has the shape {input_shape}")
    size = min(input_shape[1:])
    require(size >= smallest, f"data.size={size} is too small: this model needs {smallest} or more")
    return input_shape[0]


class FlattenPixels(nn.Module):
    """Flattens pixel by pixel, as Keras does. For channels-last tensors that copies nothing."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class Dense(nn.Linear):
    """`nn.Linear` for large layers or large batches, up to twice as fast on a CPU.

    torch gives a matrix product to MKL and a convolution to oneDNN, so this takes the product as a
    1 x 1 convolution.
    """

    def forward(self, x: Tensor) -> Tensor:
        if torch.jit.is_scripting() or not self.suits_onednn(x):
            return F.linear(x, self.weight, self.bias)
        if x.dim() > 2:  # sequences: each position is a pixel
            pixels = x.reshape(1, 1, -1, self.in_features).permute(0, 3, 1, 2)
            y = F.conv2d(pixels, self.weight[:, :, None, None], self.bias)
            return y.permute(0, 2, 3, 1).reshape(x.shape[:-1] + y.shape[1:2]).contiguous()
        # The weights are two pictures and the batch is the filters, as oneDNN copies its filters.
        pictures = self.weight.reshape(2, 1, -1, self.in_features).permute(0, 3, 1, 2)
        filters = x.reshape(len(x), 1, 1, -1).permute(0, 3, 1, 2)
        y = F.conv2d(pictures, filters)  # (2, n, 1, out / 2)
        y = y.transpose(0, 1).reshape(len(x), -1).contiguous()
        return y if self.bias is None else y + self.bias

    @torch.jit.unused
    def suits_onednn(self, x: Tensor) -> bool:
        if torch.jit.is_tracing() or torch.compiler.is_compiling():
            return False
        shaped = x.dim() > 1 and x.shape[-1] == self.in_features and self.out_features % 2 == 0
        shaped = shaped and x.numel() >= MIN_ROWS * self.in_features
        plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        return shaped and plain and torch.backends.mkldnn.is_available()
