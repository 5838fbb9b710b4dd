"""Updates what an earlier version wrote, as it is read. The files on disk stay as they are."""

from typing import Any

from losslab.config import RunConfig
from losslab.config.settings import upgrade_keys


def upgrade_config(saved: dict[str, Any]) -> RunConfig:
    config = upgrade_keys(saved)
    if "checkpoint_minutes" not in saved:  # Format 1.
        config["checkpoint_minutes"] = 10
        # It gave callbacks the run's monitor without being asked, and seeded each epoch afresh.
        callbacks = config["callbacks"] = config.get("callbacks") or {}
        for node in filter(None, callbacks.values()):
            if node["_target_"].endswith(("EarlyStopping", "ModelCheckpoint", "Plateau")):
                node["monitor"] = node.get("monitor") or config["monitor"]["metric"]
                node["mode"] = node.get("mode") or config["monitor"]["mode"]
        callbacks["reseed"] = {"_target_": "losslab.callbacks.Reseed", "seed": config.get("seed")}
    return config


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Changes the checkpoint in place, as Lightning's `on_load_checkpoint` requires."""
    states = checkpoint.get("callbacks", {})
    history = states.get("History", {})
    if "epochs" in history:  # Format 1 saved only at the end of an epoch, and had a row for each.
        history["rows"] = history.pop("epochs")
        stopped = any(state.get("stopping_reason") for state in states.values())
        checkpoint["resume"] = {"inside_epoch": False, "stopped": stopped, "ranks": []}
