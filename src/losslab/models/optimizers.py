"""The config's optimizer, with a guard that makes `fused=true` compute what the plain form does."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from hydra.utils import instantiate
from torch import Tensor, nn
from torch.optim import Optimizer

# Plain data such as {"_target_": "torch.optim.SGD", "lr": 0.1}, or a function of the parameters.
# None is Adam at its defaults.
OptimizerConfig = dict[str, Any] | Callable[..., Optimizer] | None


def make_optimizer(config: OptimizerConfig, parameters: Iterable[Any]) -> Optimizer:
    if isinstance(config, dict):
        config = instantiate(config, _partial_=True, _convert_="all")
    assert callable(config)
    optimizer = config(parameters)
    # Also where the config does not say fused: a checkpoint's parameter groups can.
    optimizer.register_step_pre_hook(align_for_fused_step)
    # A fused optimizer offers to undo loss scaling itself, and Lightning then refuses to clip
    # under any mixed precision. Without the offer, the scaler does it.
    vars(optimizer).pop("_step_supports_amp_scaling", None)
    return optimizer


def align_for_fused_step(optimizer: Optimizer, args: tuple, kwargs: dict) -> Any:
    """A fused kernel pairs values by their place in memory, and never checks the strides."""
    groups = [group for group in optimizer.param_groups if group.get("fused")]
    if not groups:
        return None
    closure = args[1] if len(args) > 1 else kwargs.get("closure")

    def then_align() -> Any:  # Lightning's closure makes the gradients, and hooks may replace them
        loss = closure() if closure else None
        for group in groups:
            states = {w: optimizer.state.get(w, {}) for w in group["params"] if w.grad is not None}
            # Fused SGD also fails if only some weights have momentum yet, as after unfreezing.
            have_state = {bool(state) for state in states.values()}
            uneven = isinstance(optimizer, torch.optim.SGD) and len(have_state) > 1
            # A group that the kernel cannot take once stays on the plain form.
            group["fused"] = not uneven and all(align(*each) for each in states.items())
        return loss

    return args[:1], {"closure": then_align}


def align(weight: nn.Parameter, state: dict[str, Any]) -> bool:
    """Lay out the gradient and the state as the weight is. False if the kernel cannot take it."""
    assert weight.grad is not None
    if weight.grad.is_sparse or weight.is_complex():
        return False
    strides = weight.stride()
    if not weight.is_contiguous() and torch.empty_like(weight, device="meta").stride() != strides:
        return False  # a view with gaps or overlaps
    if weight.grad.stride() != strides:
        weight.grad = torch.empty_like(weight).copy_(weight.grad)
    for name, value in state.items():
        if isinstance(value, Tensor) and value.stride() != strides and value.shape == weight.shape:
            state[name] = torch.empty_like(weight, dtype=value.dtype).copy_(value)
    return True
