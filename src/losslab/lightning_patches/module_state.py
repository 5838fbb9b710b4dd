"""What a module carries from step to step that its `state_dict` leaves out."""

from collections.abc import Collection
from typing import Any

from pytorch_lightning import LightningModule
from pytorch_lightning.utilities import move_data_to_device
from torchmetrics import Metric

from losslab.lightning_patches.sharded import local, set_gradient

FLAGS = ("training", "track_running_stats")  # fine-tuning callbacks set both, in some epoch


def module_state(module: LightningModule, with_gradients: bool, spent: Collection[Metric]) -> Any:
    """`spent` are metrics that Lightning is about to reset."""
    parts, weights = dict(module.named_modules()), dict(module.named_parameters())
    metrics = {
        name: part.metric_state | {"_update_count": part.update_count}
        for name, part in parts.items()
        if isinstance(part, Metric) and not any(part is each for each in spent)
    }
    gradients = {
        name: local(weight.grad)
        for name, weight in weights.items()
        if with_gradients and weight.grad is not None
    }
    return {
        "flags": {
            name: {flag: vars(part)[flag] for flag in FLAGS if flag in vars(part)}
            for name, part in parts.items()
        },
        "frozen": [name for name, weight in weights.items() if not weight.requires_grad],
        "metrics": move_data_to_device(metrics, "cpu"),
        "gradients": move_data_to_device(gradients, "cpu"),
    }


def load_module_state(module: LightningModule, state: dict[str, Any]) -> None:
    for name, part in module.named_modules():
        values = state["flags"].get(name, {}) | state["metrics"].get(name, {})
        for key, value in move_data_to_device(values, module.device).items():
            setattr(part, key, value)
    frozen = set(state["frozen"])
    for name, weight in module.named_parameters():
        if weight.requires_grad == (name in frozen):
            weight.requires_grad = name not in frozen
        set_gradient(weight, state["gradients"].get(name))
