"""Loads a run's saved weights into a model."""

import copy
from pathlib import Path

from hydra.utils import instantiate
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.io import AsyncCheckpointIO, CheckpointIO
from pytorch_lightning.utilities.model_helpers import is_overridden

from losslab.config import RunConfig
from losslab.config.settings import plugins_of
from losslab.errors import Failure, require
from losslab.lightning_patches.sharded import is_sharded, load_sharded_weights
from losslab.models.supervised import Supervised
from losslab.process.ranks import from_rank_zero
from losslab.runs.checkpoint_files import Checkpoint, read_checkpoint
from losslab.runs.folder import Run
from losslab.training.build import build_model

COMPILED = "_orig_mod."


def open_checkpoint(run: Run, path: Path) -> Checkpoint:
    """Reads one of the run's checkpoints, through its checkpoint plugin if it has one."""
    for plugin in instantiate(plugins_of(run.config()["trainer"]), _convert_="all"):
        inner = plugin.checkpoint_io if isinstance(plugin, AsyncCheckpointIO) else plugin
        if isinstance(inner, CheckpointIO):
            return read_checkpoint(path, inner)
    return read_checkpoint(path)


def may_add_layers(model: LightningModule) -> bool:
    """Whether the model has a hook that may make more layers once a Trainer calls it."""
    return is_overridden("setup", model) or is_overridden("configure_model", model)


def load_weights(model: LightningModule, checkpoint: Checkpoint, path: Path) -> None:
    model.on_load_checkpoint(checkpoint)
    # `torch.compile` wraps a layer and renames its weights, and a module may do so in one stage only.
    own = {name.replace(COMPILED, ""): name for name in model.state_dict()}
    weights = copy.copy(checkpoint["state_dict"])  # `dict()` would drop the layers' versions.
    for name in list(weights):
        weights[own.get(name.replace(COMPILED, ""), name)] = weights.pop(name)
    try:
        model.load_state_dict(weights, strict=model.strict_loading)
    except RuntimeError as error:
        first_reason = " ".join(line.strip() for line in str(error).splitlines()[:2])[:400]
        raise Failure(f"{path} does not fit the model: {first_reason}") from error


def load_on_all_ranks(trainer: Trainer, checkpoint: Checkpoint | None, path: Path) -> None:
    """Loads rank 0's checkpoint on every rank, as other machines may not see the file."""
    weights = checkpoint and {k: v for k, v in checkpoint.items() if k != "optimizer_states"}
    weights = from_rank_zero(trainer, weights)
    assert weights
    if is_sharded(trainer.strategy):
        trainer.lightning_module.on_load_checkpoint(weights)
        load_sharded_weights(trainer, weights["state_dict"])
    else:
        load_weights(trainer.lightning_module, weights, path)


class LoadBestWeights(Callback):
    """Loads best.ckpt after `setup` and `configure_model`, which may build the layers anew."""

    def __init__(self, run: Run, is_rank_zero: bool) -> None:
        self.path = run.best
        self.checkpoint = open_checkpoint(run, run.best) if is_rank_zero else None

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        load_on_all_ranks(trainer, self.checkpoint, self.path)

    on_validation_start = on_test_start


def load_model(run: Run, config: RunConfig) -> LightningModule:
    """The run's model with its best weights, in evaluation mode and with no Trainer."""
    model, checkpoint = build_model(config, run.data_info()), open_checkpoint(run, run.best)
    is_ensemble = isinstance(model, Supervised) and model.is_ensemble
    require(not is_ensemble, f"{run.path} holds many replicas of a model, and this verb needs one")
    if may_add_layers(model) and checkpoint["state_dict"].keys() - model.state_dict().keys():
        model.configure_model()
    if may_add_layers(model) and checkpoint["state_dict"].keys() - model.state_dict().keys():
        try:
            model.setup("fit")
        except (AttributeError, RuntimeError) as error:
            reason = "its layers are built in `setup`, from the Trainer or the data"
            raise Failure(f"this verb cannot build {type(model).__name__}: {reason}") from error
    load_weights(model, checkpoint, run.best)
    return model.eval()
