"""Follows classes that have moved, as conf/moved.yaml lists them, so that older configs work."""

from functools import cache
from typing import Any

import yaml

from losslab.config import CONF


@cache
def moves() -> dict[str, str]:
    """The new import path for each old one."""
    path = CONF / "moved.yaml"
    return (yaml.safe_load(path.read_text(encoding="utf-8")) if path.exists() else None) or {}


def follow_moves(node: Any) -> Any:
    """A copy of the config in which each `_target_` has its present import path."""
    if isinstance(node, list):
        return [follow_moves(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: follow_moves(value) for key, value in node.items()}
    for _ in moves():  # A class may have moved several times.
        target = str(node.get("_target_"))
        matches = [old for old in moves() if f"{target}.".startswith(f"{old}.")]
        old = max(matches, key=len, default=None)  # A line for the class beats one for its module.
        if old is None or target.startswith(f"{moves()[old]}."):
            break
        node["_target_"] = moves()[old] + target.removeprefix(old)
    return node
