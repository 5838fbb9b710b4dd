"""Brings the config of a run that an earlier version wrote up to date, as it is read."""

from functools import cache
from typing import Any

import yaml

from losslab.config import CONF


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
    target = str(node.get("_target_"))
    if found := [old for old in moves() if f"{target}.".startswith(f"{old}.")]:
        old = max(found, key=len)
        node["_target_"] = moves()[old] + target.removeprefix(old)
    return node
