"""Builds the configured optimizer, and makes `fused=true` give the same results as unfused."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from hydra.utils import instantiate
from torch import Tensor, nn
from torch.optim import Optimizer

# A config such as {"_target_": "torch.optim.SGD", "lr": 0.1}, or a function that takes the
# parameters and returns an optimizer. None means Adam with its default settings.
OptimizerConfig = dict[str, Any] | Callable[..., Optimizer] | None


def make_optimizer(config: OptimizerConfig, parameters: Iterable[Any]) -> Optimizer:
    if isinstance(config, dict):
        config = instantiate(config, _partial_=True, _convert_="all")
    assert callable(config)
    optimizer = config(parameters)
    # The hook is always added, because loading a checkpoint can turn `fused` on later.
    optimizer.register_step_pre_hook(align_for_fused_step)
    # With this flag, a fused optimizer unscales mixed-precision gradients itself, and Lightning
    # then refuses to clip them. Without the flag, the gradient scaler unscales them as usual.
    vars(optimizer).pop("_step_supports_amp_scaling", None)
    return optimizer


def align_for_fused_step(optimizer: Optimizer, args: tuple, kwargs: dict) -> Any:
    """A step pre-hook that gives gradients and optimizer state the memory layout of their weights.

    A fused kernel matches elements by memory offset and never checks strides, so different layouts
    would silently produce wrong updates.
    """
    groups = [group for group in optimizer.param_groups if group.get("fused")]
    if not groups:
        return None
    closure = args[1] if len(args) > 1 else kwargs.get("closure")

    # Aligning must follow the closure, in which Lightning computes the gradients and runs hooks
    # that may replace them.
    def closure_then_align() -> Any:
        loss = closure() if closure else None
        for group in groups:
            states = {w: optimizer.state.get(w, {}) for w in group["params"] if w.grad is not None}
            # Fused SGD also fails if only some weights have momentum yet, as after unfreezing.
            have_state = {bool(state) for state in states.values()}
            partial_momentum = isinstance(optimizer, torch.optim.SGD) and len(have_state) > 1
            # Once the fused kernel cannot handle a group, that group stays unfused for good.
            group["fused"] = not partial_momentum and all(align(*each) for each in states.items())
        return loss

    return args[:1], {"closure": closure_then_align}


def align(weight: nn.Parameter, state: dict[str, Any]) -> bool:
    """Gives the gradient and state the weight's strides. Returns False if fusing is impossible."""
    assert weight.grad is not None
    if weight.grad.is_sparse or weight.is_complex():
        return False
    strides = weight.stride()
    if not weight.is_contiguous() and torch.empty_like(weight, device="meta").stride() != strides:
        return False  # The weight is a view with gaps or overlaps in memory.
    if weight.grad.stride() != strides:
        weight.grad = torch.empty_like(weight).copy_(weight.grad)
    for name, value in state.items():
        if isinstance(value, Tensor) and value.stride() != strides and value.shape == weight.shape:
            state[name] = torch.empty_like(weight, dtype=value.dtype).copy_(value)
    return True
