"""Turns the config that Hydra has composed into a `RunConfig`, and checks its values."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_type_hints

from omegaconf import DictConfig, OmegaConf

from losslab.config import Node, RunConfig, Settings
from losslab.config.arguments import check_arguments, check_type, conforms
from losslab.config.moves import follow_moves
from losslab.curves.history import Monitor
from losslab.errors import require

DATA_PATHS = ("data.root", "data.file")  # The keys that name a user's own data.
KNOWN_KEYS = {*get_type_hints(RunConfig), "paths.data", "paths.logs"} - {"setup_seed"}
# Runs are not told apart by these keys, which do not affect the result or follow from other keys.
NOT_COMPARED = (
    "checkpoint_minutes",
    "callbacks.reseed",
    "setup_seed",
    "test",
    "paths.",
    "logger.",
    "data.data_dir",
    "model.input_shape",
    "model.num_classes",
)


def resolve(composed: DictConfig) -> RunConfig:
    """The config as plain data, with its interpolations resolved and its paths made absolute."""
    refuse_unread_keys(composed)
    cfg = copy.deepcopy(composed)
    for key in ("paths.data", "paths.logs", *DATA_PATHS, "init_from"):
        if isinstance(value := OmegaConf.select(cfg, key), str):
            OmegaConf.update(cfg, key, absolute(value).replace("${", r"\${"))
    if "monitor" in cfg:  # The mode is filled in first, because other keys refer to it.
        monitor: Any = OmegaConf.to_container(cfg.monitor, resolve=True)
        check_arguments("monitor", Monitor, monitor)
        cfg.monitor.mode = Monitor(**monitor).mode
    return upgrade_keys(OmegaConf.to_container(cfg, resolve=True))


def upgrade_keys(config: Any) -> RunConfig:
    """Updates a config that was written for an earlier version, such as a sweep's copy of conf/."""
    config = follow_moves(config)
    config.setdefault("flush_denormals", True)  # Before this key existed, every run did so.
    return config


def refuse_unread_keys(cfg: DictConfig) -> None:
    """Refuses a key that losslab does not know, unless another key refers to it."""
    text = OmegaConf.to_yaml(cfg)
    for key, value in flatten(OmegaConf.to_container(cfg)).items():
        name = key if key.startswith("paths.") else key.split(".")[0]
        is_referred_to = re.search(rf"\$\{{{re.escape(name)}\b", text)
        require(name in KNOWN_KEYS or is_referred_to, f"{key}={value}: nothing reads this key")


def absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())


def flatten(node: Any, prefix: str = "") -> dict[str, Any]:
    """A nested config's values by their dotted keys, such as "optimizer.lr"."""
    if not isinstance(node, dict):
        return {prefix[:-1]: node}
    return {k: v for key in node for k, v in flatten(node[key], f"{prefix}{key}.").items()}


def check_config(config: RunConfig) -> None:
    """The checks that need no import. A class's arguments are checked later, when it is built."""
    for key, value in flatten(config).items():
        require(value != "???", f"{key} is required: add {key}=... to the command")
    for key, hint in get_type_hints(Settings).items():
        check_type(key, config.get(key), hint)
    require(0 <= config["seed"] < 2**32, "seed must be from 0 to 4294967295")
    require(config["checkpoint_minutes"] >= 0, "checkpoint_minutes must be 0 or more")
    check_trainer_values(config["trainer"])


def check_trainer_values(trainer: Node) -> None:
    """Refuses values that Lightning would accept and then fail on, or silently do nothing with."""
    interval: Any = trainer.get("val_check_interval")
    if conforms(interval, float):
        require(interval > 0, "trainer.val_check_interval must be above 0")
    for key in ("max_epochs", "max_steps", "limit_train_batches"):
        require(trainer.get(key) != 0, f"trainer.{key}=0 leaves nothing to train")
    for key in ("accumulate_grad_batches", "check_val_every_n_epoch", "num_nodes"):
        value = trainer.get(key, 1)
        if key == "check_val_every_n_epoch" and value is None:
            continue  # That makes `val_check_interval` count across epochs.
        require(type(value) is int and value >= 1, f"trainer.{key} must be 1 or more, not {value}")
    clip: Any = trainer.get("gradient_clip_val")
    if conforms(clip, float):
        require(clip >= 0, "trainer.gradient_clip_val must be 0 or more")


def settings_of(config: RunConfig, result: Mapping[str, Any]) -> dict[str, Any]:
    """The settings by which runs are compared: each group's option, and then the single keys."""
    keys = {k: v for k, v in flatten(config).items() if not k.startswith(NOT_COMPARED)}
    return dict(result.get("provenance", {}).get("choices", {})) | keys


def plugins_of(trainer: Node) -> list[Node]:
    """The trainer's plugins as a list. Lightning also takes a single one."""
    plugins = trainer.get("plugins") or []
    return plugins if isinstance(plugins, list) else [plugins]
