"""Checkpoints under the strategies that divide the weights among the ranks, such as FSDP.

The shards are gathered into the usual single file, which is written atomically and opens in one
process. torch's distributed tensors take a second to import, so they are imported where needed.
"""

from functools import partial

from lightning_utilities.core.apply_func import apply_to_collection
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import (
    DeepSpeedStrategy,
    FSDPStrategy,
    ModelParallelStrategy,
    Strategy,
)
from torch import Tensor, zeros_like

from losslab.runs.checkpoint_files import Checkpoint
from losslab.runs.folder import Run


def is_sharded(strategy: Strategy) -> bool:
    return isinstance(strategy, FSDPStrategy | ModelParallelStrategy)


def saves_folders(strategy: Strategy) -> bool:
    """Whether the strategy's checkpoint is a folder of shards that we cannot gather."""
    if isinstance(strategy, FSDPStrategy):
        return strategy._state_dict_type != "full"
    return isinstance(strategy, DeepSpeedStrategy)


def local_shard(tensor: Tensor) -> Tensor:
    """This rank's part of a distributed tensor, or all of an ordinary one."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def gather_checkpoint(trainer: Trainer) -> Checkpoint:
    """Lightning's checkpoint with whole tensors. All ranks must call this, and rank 0 gets them."""
    dump = partial(trainer._checkpoint_connector.dump_checkpoint, weights_only=False)
    if not isinstance(strategy := trainer.strategy, ModelParallelStrategy):
        return dump()
    # The optimizers are hidden from the strategy. It would fill one that has no state yet by taking
    # a step, which a learning-rate schedule would count.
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


def restore_callbacks_early(trainer: Trainer, checkpoint: Checkpoint) -> None:
    """Restores the callbacks before `on_fit_start`, as Lightning does for other strategies.

    Lightning goes on to restore its loops from this checkpoint, and `load_shards` does the rest.
    """
    trainer._checkpoint_connector._loaded_checkpoint = checkpoint
    trainer._checkpoint_connector.restore_callbacks()


def load_sharded_weights(trainer: Trainer, weights: dict[str, Tensor]) -> None:
    from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
    from torch.distributed.fsdp import FSDPModule

    options = StateDictOptions(full_state_dict=True, strict=trainer.lightning_module.strict_loading)
    assert trainer.strategy.model
    for layer in trainer.lightning_module.modules():
        if isinstance(layer, FSDPModule):
            layer.reshard()  # FSDP leaves the outermost layer whole after a forward pass.
    set_model_state_dict(trainer.strategy.model, dict(weights), options=options)


def load_shards(trainer: Trainer, checkpoint: Checkpoint) -> None:
    """Gives each rank its part of the weights and the optimizer state in last.ckpt."""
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


def set_gradient(weight: Tensor, saved: Tensor | None) -> None:
    """Restores a gradient that was saved through `local_shard`."""
    if saved is not None and local_shard(weight) is not weight:
        weight.grad = zeros_like(weight)
        local_shard(weight.grad).copy_(saved)
    else:
        weight.grad = None if saved is None else saved.to(weight.device)
