"""Hands `train`'s and `check`'s arguments to Hydra, which composes the config."""

import re
import sys
from collections.abc import Callable
from secrets import token_hex
from typing import Any

import hydra
from omegaconf import DictConfig, OmegaConf

from losslab.commands.sweeps import direction
from losslab.config import CONF
from losslab.console import program
from losslab.engine.environment import environment


def run_hydra(job: Callable[[DictConfig], Any], arguments: list[str]) -> None:
    # Cached, so that a sweep's jobs agree on the folder.
    OmegaConf.register_new_resolver("suffix", lambda: token_hex(3), use_cache=True, replace=True)
    OmegaConf.register_new_resolver("experiments", list_experiments, replace=True)
    OmegaConf.register_new_resolver("direction", direction, replace=True)
    OmegaConf.register_new_resolver("program", program, replace=True)
    # Whether `+optimizer.fused=false` adds a key or changes it depends on the experiment, and
    # Hydra refuses the second unless it is written `++`.
    arguments = [re.sub(r"^\+(?=\w+\.[\w.]+=)", "++", argument) for argument in arguments]
    original, sys.argv = sys.argv, [program(), *arguments]  # Hydra reads it, and knows no verbs
    try:
        # Without this variable, Hydra turns every error into status 1.
        with environment(HYDRA_FULL_ERROR="1"):
            hydra.main(str(CONF), "train", version_base="1.3")(job)()
    finally:
        sys.argv = original


def list_experiments() -> str:
    """For --help: each experiment with the first comment in its file."""
    lines = []
    for path in sorted((CONF / "experiment").glob("*.yaml")):
        comments = (line for line in path.read_text().splitlines() if line.startswith("# "))
        about = next((line[2:] for line in comments if "@package" not in line), "")
        lines.append(f"  {path.stem:<15}{about}")
    return "\n".join(lines).replace("$", "$$")
