"""Strategies that divide the weights among the ranks.

Their checkpoints are gathered into the usual single file, which is then written atomically and
opens in one process. torch's distributed tensors take a second to import, so that is done late.
"""

from functools import partial
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import FSDPStrategy, ModelParallelStrategy, Strategy
from torch import Tensor

from losslab.runs.folder import Run


def is_sharded(strategy: Strategy) -> bool:
    return isinstance(strategy, FSDPStrategy | ModelParallelStrategy)


def local(tensor: Tensor) -> Tensor:
    """This rank's part."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def dump_whole(trainer: Trainer) -> dict[str, Any]:
    """Lightning's checkpoint, with nothing in shards. All ranks must call it, and rank 0 gets it."""
    dump = partial(trainer._checkpoint_connector.dump_checkpoint, weights_only=False)
    if not isinstance(strategy := trainer.strategy, ModelParallelStrategy):
        return dump()
    # The strategy would fill an empty optimizer by taking a step, which a schedule would count.
    optimizers, strategy._optimizers = strategy.optimizers, []
    checkpoint = dump()
    strategy._optimizers = optimizers

    def gather(tensor: Tensor) -> Tensor | None:
        whole = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
        return whole.cpu() if trainer.is_global_zero else None

    state = {
        "state_dict": trainer.lightning_module.state_dict(),
        "optimizer_states": [optimizer.state_dict() for optimizer in optimizers],
    }
    return checkpoint | apply_to_collection(state, Tensor, gather)


def load_sharded_weights(trainer: Trainer, weights: dict[str, Tensor]) -> None:
    from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
    from torch.distributed.fsdp import FSDPModule

    options = StateDictOptions(full_state_dict=True, strict=trainer.lightning_module.strict_loading)
    assert trainer.strategy.model
    for part in trainer.lightning_module.modules():
        if isinstance(part, FSDPModule):
            part.reshard()  # the outermost stays whole after a forward pass
    set_model_state_dict(trainer.strategy.model, dict(weights), options=options)


def load_shards(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """Each rank takes its part of last.ckpt's weights and optimizers."""
    from torch.distributed.tensor import DTensor, distribute_tensor

    if not isinstance(trainer.strategy, ModelParallelStrategy):
        trainer.strategy.load_checkpoint(Run(trainer.default_root_dir).last, weights_only=True)
        return
    load_sharded_weights(trainer, checkpoint["state_dict"])
    for optimizer, saved in zip(trainer.optimizers, checkpoint["optimizer_states"], strict=True):
        optimizer.load_state_dict(saved)
        for weight, state in optimizer.state.items():
            for name, value in state.items():
                if isinstance(weight, DTensor) and getattr(value, "shape", None) == weight.shape:
                    state[name] = distribute_tensor(value, weight.device_mesh, weight.placements)


def share_buffers(trainer: Trainer) -> None:
    """Rank 0's, such as batch norm's statistics, as under DDP: those are what a checkpoint holds."""
    mesh = trainer.lightning_module.device_mesh
    group = None if mesh is None else mesh["data_parallel"].get_group()
    for buffer in trainer.lightning_module.buffers():
        torch.distributed.broadcast(local(buffer), group=group, group_src=0)


def set_gradient(weight: Tensor, saved: Tensor | None) -> None:
    """From what `local` gave."""
    if saved is not None and local(weight) is not weight:
        weight.grad = torch.zeros_like(weight)
        local(weight.grad).copy_(saved)
    else:
        weight.grad = None if saved is None else saved.to(weight.device)
