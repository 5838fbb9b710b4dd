"""Hands `train`'s and `check`'s arguments to Hydra, which composes the config."""

import re
import sys
import time
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from pathlib import Path
from secrets import token_hex
from typing import Any

import hydra
from omegaconf import DictConfig, OmegaConf

from losslab.config import CONF
from losslab.console import program
from losslab.process import slurm
from losslab.process.environment import environment


def run_hydra(job: Callable[[DictConfig], Any], arguments: list[str], conf: Path = CONF) -> None:
    # Cached, so that a sweep's jobs agree on the folder.
    name_folder = partial(new_folder, arguments)
    OmegaConf.register_new_resolver(
        "new_folder", lambda logs, name: name_folder(logs, name), use_cache=True, replace=True
    )
    OmegaConf.register_new_resolver("experiments", list_experiments, replace=True)
    OmegaConf.register_new_resolver("program", program, replace=True)
    # Whether `+optimizer.fused=false` adds a key or changes it depends on the experiment, and
    # Hydra refuses the second unless it is written `++`.
    arguments = [re.sub(r"^\+(?=\w+\.[\w.]+=)", "++", argument) for argument in arguments]
    arguments.sort(key=lambda each: each not in ("-m", "--multirun"))  # not between overrides
    original, sys.argv = sys.argv, [program(), *arguments]  # Hydra reads it, and knows no verbs
    try:
        # Without this variable, Hydra turns every error into status 1.
        with environment(HYDRA_FULL_ERROR="1"):
            hydra.main(str(conf), "train", version_base="1.3")(job)()
    finally:
        sys.argv = original


def new_folder(arguments: list[str], logs: str, name: object) -> str:
    """Under SLURM the name has the job and the command in it, so that a requeued job finds it."""
    suffix = token_hex(3)
    if job := slurm.job_id():
        own = f"job{job}-{sha256(repr(arguments).encode()).hexdigest()[:6]}"
        earlier = sorted(Path(logs, str(name)).glob(f"*-{own}")) if slurm.is_restarted() else []
        if earlier:
            return earlier[-1].name
        suffix = own
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{suffix}"


def list_experiments() -> str:
    """For --help: each experiment with the first comment in its file."""
    lines = []
    for path in sorted((CONF / "experiment").glob("*.yaml")):
        comments = (line for line in path.read_text().splitlines() if line.startswith("# "))
        about = next((line[2:] for line in comments if "@package" not in line), "")
        lines.append(f"  {path.stem:<15}{about}")
    return "\n".join(lines).replace("$", "$$")
