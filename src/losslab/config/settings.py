"""Checks on a composed config, and overrides for a saved one. Nothing here imports torch."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from losslab.analysis.history import Monitor
from losslab.errors import require
from losslab.runs.folder import Config

# A wheel has conf/ inside the package. A checkout has it at the top, where edits apply at once.
PACKAGE = Path(__file__).parents[1]
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parents[1] / "conf"

SECTIONS = ("data", "model", "optimizer", "scheduler", "callbacks", "logger", "trainer", "monitor")
SETTINGS = {"name": str, "seed": int, "init_from": str | None, "compile": bool, "test": bool}


def plain(cfg: DictConfig) -> Config:
    """Resolved plain data with absolute paths, which is what a run saves."""
    text = OmegaConf.to_yaml(cfg)
    for key, value in flatten(OmegaConf.to_container(cfg)).items():
        top = key.split(".")[0]
        known = top in SECTIONS or top in SETTINGS or "${" + top in text
        if top == "paths":
            known = key in ("paths.data", "paths.logs") or "${" + key in text
        require(known, f"{key}={value}: nothing reads this key")
    for key in ("paths.data", "paths.logs", "data.root", "init_from"):
        if isinstance(value := OmegaConf.select(cfg, key), str):
            OmegaConf.update(cfg, key, absolute(value).replace("${", r"\${"))
    config: Any = OmegaConf.to_container(cfg, resolve=True)
    return config


def absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())


def flatten(node: Any, prefix: str = "") -> Config:
    if not isinstance(node, dict):
        return {prefix[:-1]: node}
    return {k: v for key in node for k, v in flatten(node[key], f"{prefix}{key}.").items()}


def check(config: Config) -> None:
    """The checks that need no class. Each class's arguments are checked when it is built."""
    for key, value in flatten(config).items():
        require(value != "???", f"{key} is required: add {key}=... to the command")
    for key, hint in SETTINGS.items():
        check_type(key, config[key], hint)
    require(0 <= config["seed"] < 2**32, "seed must be from 0 to 4294967295")
    check_arguments("monitor", Monitor, config["monitor"])
    config["monitor"]["mode"] = Monitor(**config["monitor"]).mode

    trainer = config["trainer"]
    interval = trainer.get("val_check_interval")
    require(
        interval is None or repr(interval) == "1.0",
        "trainer.val_check_interval is not supported, as the history has one row an epoch. "
        "For shorter epochs, set trainer.limit_train_batches",
    )
    for key in ("max_epochs", "max_steps", "limit_train_batches"):
        require(trainer.get(key) != 0, f"trainer.{key}=0 leaves nothing to train")
    for key in ("accumulate_grad_batches", "check_val_every_n_epoch", "num_nodes"):
        value = trainer.get(key, 1)
        require(type(value) is int and value >= 1, f"trainer.{key} must be 1 or more, not {value}")
    clip = trainer.get("gradient_clip_val")
    require(not conforms(clip, float) or clip >= 0, "trainer.gradient_clip_val must be 0 or more")


def check_arguments(section: str, target: Callable[..., Any], arguments: Config) -> None:
    """Refuse, by name, what the target's signature would not take."""
    parameters = inspect.signature(target).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for name, value in arguments.items():
        if name not in parameters:
            known = takes_any or name.startswith("_")
            require(known, f"{section}.{name}: {target.__name__} has no such setting")
        elif value is not parameters[name].default:
            check_type(f"{section}.{name}", value, parameters[name].annotation)


def check_type(key: str, value: object, hint: Any) -> None:
    name = hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")
    require(conforms(value, hint), f"{key} must be {name[:200]}, not {value!r}")


def conforms(value: object, hint: Any, alone: bool = True) -> bool:
    """Whether plain data fits an annotation. Annotations that say nothing of plain data pass."""
    kind, arguments = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return any(conforms(value, option, alone=False) for option in arguments)
    if kind is Literal:
        return value in arguments
    if kind is float:
        return type(value) in (int, float)
    if kind in (bool, int, str, NoneType):
        return type(value) is kind
    if kind in (Path, os.PathLike):
        return isinstance(value, str)
    if kind in (list, Sequence):
        item = arguments[0] if arguments else Any
        return isinstance(value, list) and all(conforms(each, item) for each in value)
    return alone or kind is Any or isinstance(value, Mapping | list)


def parse_overrides(arguments: list[str]) -> Config:
    overrides = OverridesParser.create().parse_overrides(arguments)
    for override in overrides:
        simple = not (override.is_sweep_override() or override.is_delete())
        require(simple, f"{override.input_line}: a saved run takes only KEY=VALUE")
    return {override.key_or_group: override.value() for override in overrides}


def override(config: Config, overrides: Config) -> None:
    """Change a saved config in place. `data=NAME` swaps in one of conf/data/."""
    old_folder = config["paths"]["data"]
    if "data" in overrides:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            other = compose(f"data/{overrides['data']}", [f"+paths.data='{old_folder}'"])
        shape = {k: v for k, v in config["data"].items() if k in ("size", "channels")}
        config["data"] = plain(other)["data"]
        config["data"] |= {key: value for key, value in shape.items() if key in config["data"]}
    for key, value in overrides.items():
        if key != "data":
            *sections, name = key.split(".")
            node = config
            for section in sections:
                node = node[section]
            node[name] = absolute(str(value)) if key in ("paths.data", "data.root") else value

    # A run that was copied to another machine looks for its data where a new run would.
    if "paths.data" not in overrides and not Path(old_folder).exists():
        here = absolute(os.environ.get("LOSSLAB_DATA", "data"))
        config["paths"]["data"] = here if Path(here).exists() else old_folder
    for name, value in config["data"].items():
        inside = isinstance(value, str) and Path(value).is_relative_to(old_folder)
        if inside and f"data.{name}" not in overrides:
            config["data"][name] = config["paths"]["data"] + value.removeprefix(old_folder)
    check(config)


def is_rank_zero() -> bool:
    """False for the processes that torchrun or srun start beside the first."""
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", "NODE_RANK", "SLURM_PROCID"))


def settings_of(config: Config, result: Config) -> Config:
    """What runs are compared by: the options chosen, then the keys that bear on the result."""
    skipped = ("paths.", "logger.", "data.data_dir", "model.input_shape", "model.num_classes")
    keys = {key: value for key, value in flatten(config).items() if not key.startswith(skipped)}
    return dict(result.get("provenance", {}).get("choices", {})) | keys
