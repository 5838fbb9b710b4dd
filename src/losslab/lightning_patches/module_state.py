"""What a module carries from one step to the next, but leaves out of its `state_dict`."""

import copy
from collections.abc import Collection
from typing import Any, NotRequired, TypedDict

from pytorch_lightning import LightningModule
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor
from torchmetrics import Metric

from losslab.lightning_patches.sharded import is_sharded, local_shard, set_gradient

FLAGS = ("training", "track_running_stats")  # Fine-tuning callbacks change both during a run.


class ModuleState(TypedDict):
    """Each dictionary is by the name of the layer or the tensor in the module."""

    flags: dict[str, dict[str, bool]]
    frozen: list[str]
    metrics: dict[str, dict[str, Any]]  # The state of each torchmetrics object.
    gradients: dict[str, Tensor]  # Only while they are being accumulated.
    buffers: NotRequired[dict[str, Tensor]]  # Under sharding, each rank has its own.


def module_state(
    module: LightningModule, with_gradients: bool, skipped_metrics: Collection[Metric]
) -> ModuleState:
    layers, weights = dict(module.named_modules()), dict(module.named_parameters())
    metrics = {
        name: layer.metric_state | {"_update_count": layer.update_count}
        for name, layer in layers.items()
        if isinstance(layer, Metric) and not any(layer is each for each in skipped_metrics)
    }
    gradients = {
        name: local_shard(weight.grad)
        for name, weight in weights.items()
        if with_gradients and weight.grad is not None
    }
    buffers = module.named_buffers() if is_sharded(module.trainer.strategy) else ()
    return ModuleState(
        flags={
            name: {flag: vars(layer)[flag] for flag in FLAGS if flag in vars(layer)}
            for name, layer in layers.items()
        },
        frozen=[name for name, weight in weights.items() if not weight.requires_grad],
        metrics=move_data_to_device(metrics, "cpu"),
        gradients=move_data_to_device(gradients, "cpu"),
        buffers={name: local_shard(buffer).cpu() for name, buffer in buffers},
    )


def load_module_state(module: LightningModule, state: ModuleState) -> None:
    for name, layer in module.named_modules():
        values = state["flags"].get(name, {}) | state["metrics"].get(name, {})
        # The metrics of a MetricCollection share their tensors when saved, and each needs its own.
        for key, value in move_data_to_device(copy.deepcopy(values), module.device).items():
            setattr(layer, key, value)
    for name, saved in state.get("buffers", {}).items():
        local_shard(module.get_buffer(name)).copy_(saved)
    frozen = set(state["frozen"])
    for name, weight in module.named_parameters():
        if weight.requires_grad == (name in frozen):
            weight.requires_grad = name not in frozen
        set_gradient(weight, state["gradients"].get(name))
