"""Checkpoints that hold only weights and plain data, so that opening one runs no code."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from lightning_utilities.core.apply_func import apply_to_collection
from omegaconf import DictConfig, ListConfig, OmegaConf
from pytorch_lightning.plugins.io import AsyncCheckpointIO, CheckpointIO, TorchCheckpointIO

from losslab.errors import Failure
from losslab.files.atomic import replacing
from losslab.runs.migration import upgrade_checkpoint

Checkpoint = dict[str, Any]  # Lightning's dictionary. Its `resume` entry is our `ResumeState`.
PLAIN = (type(None), bool, int, float, str, bytes, torch.Size, torch.dtype, torch.device)
LINK_ABOVE_BYTES = 4_000_000
HYPERPARAMETERS = ("hyper_parameters", "datamodule_hyper_parameters")

# A loader's or a callback's state often has an array of numbers in it, which is as safe as a tensor.
NUMBER_TYPES = {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + "efdU"}
REBUILD_ARRAY: Any = np.empty(0).__reduce__()[0]
torch.serialization.add_safe_globals([np.ndarray, np.dtype, REBUILD_ARRAY, *NUMBER_TYPES])


def is_plain(value: object) -> bool:
    """Whether the value loads under `weights_only=True`."""
    if type(value) is dict:
        return is_plain([*value, *value.values()])
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        return all(map(is_plain, value))
    return type(value) in PLAIN or isinstance(value, torch.Tensor)


def simplified(value: Any) -> Any:
    """The value with NumPy numbers, paths and OmegaConf containers turned into built-in types."""
    if isinstance(value, DictConfig | ListConfig):
        return OmegaConf.to_container(value, resolve=True)
    if isinstance(value, Mapping):
        return {key: simplified(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(simplified, value))
    if isinstance(value, np.generic):
        return value.item()
    return str(value) if isinstance(value, PurePath) else value


def without_objects(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint without the objects that would keep it from loading safely.

    `save_hyperparameters` keeps networks and functions too, which config.yaml can build again.
    """
    kept = {key: value for key, value in checkpoint.items() if not key.endswith("hparams_type")}
    for key, value in kept.items():
        if key in HYPERPARAMETERS:
            kept[key] = {name: each for name, each in simplified(value).items() if is_plain(each)}
        elif key not in ("state_dict", "loops", "resume"):
            kept[key] = apply_to_collection(value, np.generic, np.generic.item)
    # In torch 2.9, SWA's scheduler saves a function too, which its constructor sets again.
    states = [state for state in kept.get("callbacks", {}).values() if isinstance(state, dict)]
    for state in [
        *kept.get("lr_schedulers", ()),
        *(each.get("scheduler_state") for each in states),
    ]:
        if isinstance(state, dict):
            state.pop("anneal_func", None)
    return kept


def is_default(plugin: CheckpointIO | None) -> bool:
    return plugin is None or type(plugin) is TorchCheckpointIO


def write_checkpoint(checkpoint: Checkpoint, path: Path, plugin: CheckpointIO) -> None:
    """Writes atomically. Lightning's writer does not, and it hides a PermissionError."""
    checkpoint = without_objects(checkpoint)
    with replacing(path) as file:
        if not is_default(plugin):
            plugin.save_checkpoint(checkpoint, file.name)
            if isinstance(plugin, AsyncCheckpointIO):
                plugin.teardown()  # This waits until the file is complete.
            return
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # torch hides a full disk or a signal behind this error.
            raise (error.__context__ or error) from None


def duplicate(source: Path, target: Path) -> None:
    """Copies a file, or hard-links a large one. That is safe, as we never write into a checkpoint."""
    link = target.with_name(f".{target.name}.link")
    link.unlink(missing_ok=True)  # A kill may have left one.
    if source.stat().st_size > LINK_ABOVE_BYTES:
        with suppress(OSError):  # Some file systems have no hard links.
            if not (target.exists() and target.samefile(source)):
                link.hardlink_to(source)
                link.replace(target)
            return
    with source.open("rb") as original, replacing(target) as copy:
        shutil.copyfileobj(original, copy)


def require_loadable(path: Path) -> None:
    if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(path):
        raise Failure(
            f"{path} holds {', '.join(unsafe)} and cannot be loaded safely. "
            "Keep only tensors and plain data in `state_dict` and `on_save_checkpoint`"
        )


def read_checkpoint(path: Path, plugin: CheckpointIO | None = None) -> Checkpoint:
    if not path.is_file():
        raise Failure(f"{path} is missing")
    try:
        if plugin and not is_default(plugin):
            checkpoint = plugin.load_checkpoint(path)
        else:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        if not {"state_dict", "epoch"} <= checkpoint.keys():
            raise ValueError("not a Lightning checkpoint")
    except Exception as error:
        raise Failure(f"{path} is damaged, or holds more than weights and plain data") from error
    upgrade_checkpoint(checkpoint)
    return checkpoint
