"""An optimizer from plain data, fused into one kernel where that computes the same."""

from typing import Any

import torch
from hydra.utils import get_class
from torch import Tensor, nn
from torch.optim import Adam, AdamW, Optimizer


def make_optimizer(config: dict[str, Any], weights: list[nn.Parameter], fuse: bool) -> Optimizer:
    options = dict(config)
    kind = get_class(options.pop("_target_"))
    # Fused SGD and Adagrad fail on sparse gradients, and SGD on a layer that is unfrozen later.
    if fuse and kind in (Adam, AdamW) and not options.get("foreach") and all(map(plain, weights)):
        options.setdefault("fused", True)
    optimizer = kind(weights, **options)
    # A fused kernel pairs values by their place in memory, and does not check the strides.
    optimizer.register_load_state_dict_post_hook(lay_out_state)
    if options.get("fused"):
        optimizer.register_step_pre_hook(lay_out_gradients)
    return optimizer


def plain(weight: nn.Parameter) -> bool:
    lazy = nn.parameter.is_lazy(weight)
    return not lazy and weight.is_floating_point() and weight.is_contiguous()


def laid_out_like(weight: Tensor, value: Tensor) -> Tensor:
    if (value.is_contiguous() and weight.is_contiguous()) or value.stride() == weight.stride():
        return value
    return torch.empty_like(weight, dtype=value.dtype).copy_(value)


def lay_out_state(optimizer: Optimizer) -> None:
    for weight, state in optimizer.state.items():
        for name, value in state.items():
            if isinstance(value, Tensor) and value.dim() > 1 and value.shape == weight.shape:
                state[name] = laid_out_like(weight, value)


def lay_out_gradients(optimizer: Optimizer, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    """Autograd's gradients match their weights. One that a hook has assigned need not."""
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    loss = closure() if closure else None  # Lightning's makes the gradients, and calls the hooks
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if weight.grad is not None:
                weight.grad = laid_out_like(weight, weight.grad)
    return args[:1], {"closure": lambda: loss}
