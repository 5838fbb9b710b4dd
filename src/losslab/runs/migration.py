"""Brings what an earlier version wrote up to date, as it is read. The files stay as they are."""

from functools import cache
from typing import Any

import yaml

from losslab.config import CONF, Config


def upgrade_config(config: Config) -> Config:
    config = follow_moves(config)
    if "checkpoint_minutes" not in config:  # format 1
        config["checkpoint_minutes"] = 10
        # Its epochs each had a seed, and its callbacks got the run's monitor without asking.
        callbacks = config["callbacks"] = config.get("callbacks") or {}
        for node in filter(None, callbacks.values()):
            if node["_target_"].endswith(("EarlyStopping", "ModelCheckpoint", "Plateau")):
                node["monitor"] = node.get("monitor") or config["monitor"]["metric"]
                node["mode"] = node.get("mode") or config["monitor"]["mode"]
        callbacks["reseed"] = {"_target_": "losslab.callbacks.Reseed", "seed": config.get("seed")}
    return config


def upgrade_checkpoint(checkpoint: Config) -> None:
    states = checkpoint.get("callbacks", {})
    if "epochs" in states.get("History", {}):  # format 1: taken at an epoch's end, a row an epoch
        states["History"]["rows"] = states["History"].pop("epochs")
        stopped = any(state.get("stopping_reason") for state in states.values())
        checkpoint["resume"] = {"inside_epoch": False, "stopped": stopped, "ranks": []}


@cache
def moves() -> dict[str, str]:
    """From the project's conf/, as the library does not know the project's classes."""
    path = CONF / "moved.yaml"
    return (yaml.safe_load(path.read_text()) if path.exists() else None) or {}


def follow_moves(node: Any) -> Any:
    """The config with each `_target_` at its present import path."""
    if isinstance(node, list):
        return [follow_moves(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: follow_moves(value) for key, value in node.items()}
    for _ in moves():  # a class may have moved several times
        target = str(node.get("_target_"))
        found = [old for old in moves() if f"{target}.".startswith(f"{old}.")]
        old = max(found, key=len, default=None)  # the most exact line
        if old is None or target.startswith(f"{moves()[old]}."):
            break
        node["_target_"] = moves()[old] + target.removeprefix(old)
    return node
