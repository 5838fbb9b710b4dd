"""What the image models share."""

from collections.abc import Callable
from typing import Any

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


class FlattenPixels(nn.Module):
    """Flattens pixel by pixel, as Keras does. For channels-last tensors that copies nothing."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)
