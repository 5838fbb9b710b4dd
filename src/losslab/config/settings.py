"""A composed config as plain data, and the checks on it that need no class."""

import re
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from losslab.config import Config
from losslab.config.arguments import check_arguments, check_type, conforms
from losslab.curves.history import Monitor
from losslab.errors import require

SECTIONS = (
    "data",
    "model",
    "optimizer",
    "scheduler",
    "callbacks",
    "logger",
    "trainer",
    "monitor",
    "augment",
    "metrics",
)
DATA_PATHS = ("data.root", "data.file")  # the keys that name a user's own data
SETTINGS: dict[str, Any] = {
    "name": str,
    "seed": int,
    "init_from": str | None,
    "compile": bool,
    "test": bool,
    "checkpoint_minutes": float,
}


def resolve(cfg: DictConfig) -> Config:
    """Resolved plain data with absolute paths, which is what a run saves."""
    refuse_unread_keys(cfg)
    for key in ("paths.data", "paths.logs", *DATA_PATHS, "init_from"):
        if isinstance(value := OmegaConf.select(cfg, key), str):
            OmegaConf.update(cfg, key, absolute(value).replace("${", r"\${"))
    if "monitor" in cfg:  # now, so that ${monitor.mode} has its value
        monitor: Any = OmegaConf.to_container(cfg.monitor, resolve=True)
        check_arguments("monitor", Monitor, monitor)
        cfg.monitor.mode = Monitor(**monitor).mode
    config: Any = OmegaConf.to_container(cfg, resolve=True)
    return config


def refuse_unread_keys(cfg: DictConfig) -> None:
    """A key that the library does not know is of use only if another key refers to it."""
    text = OmegaConf.to_yaml(cfg)
    for key, value in flatten(OmegaConf.to_container(cfg)).items():
        name = key if key.startswith("paths.") else key.split(".")[0]
        is_known = name in (*SECTIONS, *SETTINGS, "paths.data", "paths.logs")
        is_referred_to = re.search(rf"\$\{{{re.escape(name)}\b", text)
        require(is_known or is_referred_to, f"{key}={value}: nothing reads this key")


def absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())


def flatten(node: Any, prefix: str = "") -> Config:
    if not isinstance(node, dict):
        return {prefix[:-1]: node}
    return {k: v for key in node for k, v in flatten(node[key], f"{prefix}{key}.").items()}


def check(config: Config) -> None:
    """Each class's own arguments are checked later, when it is built."""
    for key, value in flatten(config).items():
        require(value != "???", f"{key} is required: add {key}=... to the command")
    for key, hint in SETTINGS.items():
        check_type(key, config[key], hint)
    require(0 <= config["seed"] < 2**32, "seed must be from 0 to 4294967295")
    require(config["checkpoint_minutes"] >= 0, "checkpoint_minutes must be 0 or more")
    check_trainer_values(config["trainer"])


def check_trainer_values(trainer: Config) -> None:
    interval: Any = trainer.get("val_check_interval")
    if conforms(interval, float):
        require(interval > 0, "trainer.val_check_interval must be above 0")
    for key in ("max_epochs", "max_steps", "limit_train_batches"):
        require(trainer.get(key) != 0, f"trainer.{key}=0 leaves nothing to train")
    for key in ("accumulate_grad_batches", "check_val_every_n_epoch", "num_nodes"):
        value = trainer.get(key, 1)
        if key == "check_val_every_n_epoch" and value is None:
            continue  # `val_check_interval` then counts across epochs
        require(type(value) is int and value >= 1, f"trainer.{key} must be 1 or more, not {value}")
    clip: Any = trainer.get("gradient_clip_val")
    if conforms(clip, float):
        require(clip >= 0, "trainer.gradient_clip_val must be 0 or more")


def settings_of(config: Config, result: Config) -> Config:
    """What runs are compared by: the options chosen, then the keys that bear on the result."""
    skipped = (
        "checkpoint_minutes",
        "callbacks.reseed",
        "paths.",
        "logger.",
        "data.data_dir",
        "model.input_shape",
        "model.num_classes",
    )
    keys = {key: value for key, value in flatten(config).items() if not key.startswith(skipped)}
    return dict(result.get("provenance", {}).get("choices", {})) | keys


def plugins_of(trainer: Config) -> list[Config]:
    """Lightning takes one plugin or a list."""
    plugins = trainer.get("plugins") or []
    return plugins if isinstance(plugins, list) else [plugins]
