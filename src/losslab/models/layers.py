"""Building blocks for image models."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from losslab.errors import require

MIN_ROWS = 16  # With fewer input rows, `F.linear` is faster than `Dense`'s convolution.


def initialise(net: nn.Module, init: Callable[[Tensor], Any] = nn.init.xavier_uniform_) -> None:
    """Initialises weights with `init` and biases with zeros. The default matches Keras's."""
    for layer in net.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            init(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def channels_last(net: nn.Module) -> None:
    """Switches `net` to the channels-last memory format, where CPU pooling is several times faster.

    The values stay the same, but `view` can fail on a convolution's output. Use `reshape` instead.
    """
    net.to(memory_format=torch.channels_last)


def image_channels(input_shape: list[int], smallest: int) -> int:
    """The number of input channels. Checks that inputs are images of at least `smallest` pixels."""
    require(len(input_shape) == 3, f"model needs images, but data has the shape {input_shape}")
    size = min(input_shape[1:])
    require(size >= smallest, f"data.size={size} is too small: this model needs {smallest} or more")
    return input_shape[0]


class FlattenPixels(nn.Module):
    """Flattens in (height, width, channel) order, like Keras. Channels-last input needs no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class Dense(nn.Linear):
    """An `nn.Linear` that is up to twice as fast on a CPU for large layers or large batches.

    torch runs matrix products with the MKL library and convolutions with oneDNN, which can be
    faster. This layer therefore computes its product as a 1 x 1 convolution.
    """

    def forward(self, x: Tensor) -> Tensor:
        if torch.jit.is_scripting() or not self.can_use_onednn(x):
            return F.linear(x, self.weight, self.bias)
        if x.dim() > 2:  # For sequences, each position becomes one pixel of an image.
            pixels = x.reshape(1, 1, -1, self.in_features).permute(0, 3, 1, 2)
            y = F.conv2d(pixels, self.weight[:, :, None, None], self.bias)
            return y.permute(0, 2, 3, 1).reshape(x.shape[:-1] + y.shape[1:2]).contiguous()
        # oneDNN copies the filters on every call, so the roles are swapped to avoid copying the
        # weights: they are passed as two images, and the batch is passed as the filters.
        images = self.weight.reshape(2, 1, -1, self.in_features).permute(0, 3, 1, 2)
        filters = x.reshape(len(x), 1, 1, -1).permute(0, 3, 1, 2)
        y = F.conv2d(images, filters)  # (2, n, 1, out / 2)
        y = y.transpose(0, 1).reshape(len(x), -1).contiguous()
        return y if self.bias is None else y + self.bias

    @torch.jit.unused
    def can_use_onednn(self, x: Tensor) -> bool:
        if torch.jit.is_tracing() or torch.compiler.is_compiling():
            return False
        shape_ok = x.dim() > 1 and x.shape[-1] == self.in_features and self.out_features % 2 == 0
        shape_ok = shape_ok and x.numel() >= MIN_ROWS * self.in_features
        cpu_float = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        return shape_ok and cpu_float and torch.backends.mkldnn.is_available()
