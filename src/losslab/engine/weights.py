"""A run's saved weights, into a model."""

from pathlib import Path
from typing import Any

from hydra.utils import instantiate
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.plugins.io import AsyncCheckpointIO, CheckpointIO
from pytorch_lightning.utilities.model_helpers import is_overridden

from losslab.config import Config
from losslab.data.images import ImageData
from losslab.data.info import Preprocesses
from losslab.data.memory import Memory
from losslab.data.splits import SplitData
from losslab.engine.build import build_data, build_model
from losslab.engine.make import target_of
from losslab.engine.recall import FORMAT_1_SCALE
from losslab.errors import Failure, require
from losslab.loop.evaluation import share_evaluation
from losslab.loop.random_state import seed_all
from losslab.loop.sharded import is_sharded, load_sharded_weights
from losslab.models.supervised import Supervised
from losslab.runs.checkpoint_files import read_checkpoint
from losslab.runs.folder import Run


def open_checkpoint(run: Run, path: Path) -> dict[str, Any]:
    """Through the run's checkpoint plugin, if it was written by one."""
    nodes = run.config()["trainer"].get("plugins") or []
    for plugin in instantiate(nodes if isinstance(nodes, list) else [nodes], _convert_="all"):
        inner = plugin.checkpoint_io if isinstance(plugin, AsyncCheckpointIO) else plugin
        if isinstance(inner, CheckpointIO):
            return read_checkpoint(path, inner)
    return read_checkpoint(path)


def builds_late(model: LightningModule) -> bool:
    """Whether it may make layers only once a Trainer has called its hooks."""
    return is_overridden("setup", model) or is_overridden("configure_model", model)


def load_weights(model: LightningModule, checkpoint: dict[str, Any], path: Path) -> None:
    model.on_load_checkpoint(checkpoint)
    try:
        model.load_state_dict(checkpoint["state_dict"], strict=model.strict_loading)
    except RuntimeError as error:
        first_reason = str(error).splitlines()[1].strip()[:300]
        raise Failure(f"{path} does not fit the model: {first_reason}") from error


def load_into_ranks(trainer: Trainer, checkpoint: dict[str, Any] | None, path: Path) -> None:
    """Rank 0's checkpoint, as other machines may not see the file."""
    weights = checkpoint and {k: v for k, v in checkpoint.items() if k != "optimizer_states"}
    weights = trainer.strategy.broadcast(weights)
    assert weights
    if is_sharded(trainer.strategy):
        trainer.lightning_module.on_load_checkpoint(weights)
        load_sharded_weights(trainer, weights["state_dict"])
    else:
        load_weights(trainer.lightning_module, weights, path)


class BestWeights(Callback):
    """Loads them after `setup` and `configure_model`, which may build the layers anew."""

    def __init__(self, run: Run, reads: bool = True) -> None:
        self.checkpoint, self.path = open_checkpoint(run, run.best) if reads else None, run.best

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        share_evaluation(trainer, pl_module)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        load_into_ranks(trainer, self.checkpoint, self.path)

    on_validation_start = on_test_start


def load_model(run: Run, config: Config) -> LightningModule:
    """The run's one model with its best weights, in evaluation mode and with no Trainer."""
    model, checkpoint = build_model(config, run.data_info()), open_checkpoint(run, run.best)
    many = isinstance(model, Supervised) and model.is_ensemble
    require(not many, f"{run.path} holds many replicas of a model, and this verb needs one")
    if builds_late(model) and checkpoint["state_dict"].keys() - model.state_dict().keys():
        model.configure_model()
    if builds_late(model) and checkpoint["state_dict"].keys() - model.state_dict().keys():
        try:
            model.setup("fit")
        except (AttributeError, RuntimeError) as error:
            reason = "its layers are built in `setup`, from the Trainer or the data"
            raise Failure(f"this verb cannot build {type(model).__name__}: {reason}") from error
    load_weights(model, checkpoint, run.best)
    return model.eval()


def load_data(run: Run, config: Config) -> LightningDataModule:
    """For its `to_input`, with what that has learnt, and without the training data if possible."""
    data = build_data(config)
    if isinstance(data, SplitData):
        data.memory = Memory(fitted=run.data_info().fitted or FORMAT_1_SCALE, is_own=True)
    # A checkpoint can be large, so it is read only for data that may have a state in it.
    has_state = is_overridden("state_dict", data) or is_overridden("load_state_dict", data)
    if has_state and (state := open_checkpoint(run, run.best).get(type(data).__qualname__)):
        data.load_state_dict(state)
    elif is_overridden("setup", data) and not isinstance(data, ImageData):
        seed_all(config["seed"])
        data.prepare_data()
        data.setup("fit")
    return data


def has_to_input(config: Config) -> bool:
    """Known without building the data, which may need files that are no longer there."""
    kind = target_of("data", config["data"])
    return isinstance(kind, type) and issubclass(kind, Preprocesses)
