"""Faster `forward`s for standard layers. Classes, order, parameters and their layout all stay."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def channels_last(layer: nn.Conv2d, x: Tensor) -> Tensor:
    """The filters' layout decides the output's, and pooling is far faster in this one."""
    # Flattening gives the gradient the weight's strides also on axes of size 1, as DDP wants.
    filters = layer.weight.flatten().view_as(layer.weight).to(memory_format=torch.channels_last)
    return layer._conv_forward(x, filters, layer.bias)


def through_onednn(layer: nn.Linear, x: Tensor) -> Tensor:
    """As a 1 x 1 convolution, which torch gives to oneDNN: up to twice as fast on a CPU."""
    fits = x.shape[1:] == layer.weight.shape[1:] and len(x) >= 16 and x.dtype == torch.float32
    if not (fits and x.is_cpu) or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling():
        return F.linear(x, layer.weight, layer.bias)
    # The weights are the pictures and the batch is the filters, as oneDNN copies its filters.
    pictures = layer.weight.reshape(math.gcd(len(layer.weight), 2), 1, -1, x.shape[1])
    filters = x.reshape(len(x), 1, 1, -1)
    y = F.conv2d(pictures.permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2))  # (2, n, 1, out / 2)
    y = y.transpose(0, 1).reshape(len(x), -1).contiguous()
    return y if layer.bias is None else y + layer.bias


def pool_first(net: nn.Sequential, x: Any) -> Any:
    """ReLU and max pooling commute, and after pooling there are a quarter of the values."""
    layers = list(net)
    for at in range(1, len(layers) - 1):
        before, relu, pool = three = layers[at - 1 : at + 2]
        fits = type(relu) is nn.ReLU and type(pool) is nn.MaxPool2d and not pool.return_indices
        # Only where nothing else sees the tensors between them.
        if fits and type(before) in (nn.Conv2d, nn.BatchNorm2d) and not any(map(has_hooks, three)):
            layers[at : at + 2] = pool, relu
    for layer in layers:
        x = layer(x)
    return x


def has_hooks(layer: nn.Module) -> bool:
    forward = layer._forward_hooks or layer._forward_pre_hooks
    return bool(forward or layer._backward_hooks or layer._backward_pre_hooks)


def faster_form(layer: nn.Module) -> Callable[[Any, Any], Any] | None:
    if type(layer) is nn.Conv2d:
        return channels_last
    if type(layer) is nn.Linear and layer.weight.numel() >= 100_000:
        return through_onednn if torch.backends.mkldnn.is_available() else None
    if type(layer) is nn.Sequential and nn.MaxPool2d in map(type, layer):
        return pool_first
    return None


def speed_up(model: nn.Module, fails: Callable[[], object]) -> None:
    """In place, until `restore`. `fails` tries the model on an example."""
    for layer in model.modules():
        if "forward" not in vars(layer) and (form := faster_form(layer)):
            layer.forward = partial(form, layer)
    if any(type(layer) is nn.Conv2d for layer in model.modules()) and fails():
        restore(model, (channels_last,))  # a `forward` calls `view` on a convolution's output


def restore(model: nn.Module, forms: tuple = (channels_last, through_onednn, pool_first)) -> None:
    for layer in model.modules():
        if getattr(layer.forward, "func", None) in forms:
            del layer.forward
