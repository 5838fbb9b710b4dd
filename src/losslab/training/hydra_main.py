"""Hands the command line to Hydra, which composes the config and calls a job with it."""

import re
import sys
import time
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from secrets import token_hex
from typing import Any, TypeVar

import hydra
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from losslab.config import CONF
from losslab.console import program
from losslab.errors import SweepRequested
from losslab.process import slurm
from losslab.process.environment import environment

T = TypeVar("T")
PATH_OPTIONS = ("--config-dir", "-cd", "--config-path", "-cp", "--config-name", "-cn")


def run_single_job(job: Callable[[DictConfig], T], arguments: list[str]) -> T | None:
    """The job's result, or None if Hydra has answered an option such as --help itself.

    Hydra would discard the result, and would print a line of its own above an error.
    """
    results: list[T] = []
    errors: list[Exception] = []

    def wrapper(cfg: DictConfig) -> None:
        try:
            results.append(job(cfg))
        except Exception as error:
            errors.append(error)

    run_hydra(wrapper, arguments)
    if errors:
        raise errors.pop()
    return results[0] if results else None


def run_hydra(job: Callable[[DictConfig], Any], arguments: list[str], conf: Path = CONF) -> None:
    register = OmegaConf.register_new_resolver
    register(
        "new_folder",
        lambda logs, name: new_folder(arguments, logs, name),
        use_cache=True,
        replace=True,
    )
    register("experiments", list_experiments, replace=True)
    register("program", program, replace=True)
    original, sys.argv = sys.argv, [program(), *for_hydra(arguments)]  # Hydra reads `sys.argv`.
    try:
        # Without this variable, Hydra turns every error into exit status 1.
        with environment(HYDRA_FULL_ERROR="1"):
            hydra.main(str(conf), "train", version_base="1.3")(job)()
    finally:
        sys.argv = original


def for_hydra(arguments: list[str]) -> list[str]:
    """The arguments with all the overrides first, as Hydra's parser wants them in one stretch."""
    overrides, options = [], []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if re.match(r"~|[^-].*=", argument) and previous not in PATH_OPTIONS:
            # Whether `+optimizer.fused=false` adds a key or changes one depends on the experiment.
            # Hydra allows both only if it is written with `++`.
            overrides.append(re.sub(r"^\+(?=\w+\.[\w.]+=)", "++", argument))
        else:
            options.append(argument)
    return [*overrides, *options]


class DetectSweep(Callback):
    """Leaves Hydra once it is clear that the command is a sweep, which `losslab.sweeps` runs."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        raise SweepRequested(config)


def new_folder(arguments: list[str], logs: str, name: object) -> str:
    """A name for a run's or a sweep's folder: the time and a random suffix.

    Under SLURM the suffix stands for the job and its command, so a requeued job finds its folder.
    """
    suffix = token_hex(3)
    if job := slurm.job_id():
        suffix = f"job{job}-{sha256(repr(arguments).encode()).hexdigest()[:6]}"
        if slurm.is_restarted() and (earlier := sorted(Path(logs, str(name)).glob(f"*-{suffix}"))):
            return earlier[-1].name
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{suffix}"


def list_experiments() -> str:
    """The lines of --help that give each experiment, with the first comment in its file."""
    lines = []
    for path in sorted((CONF / "experiment").glob("*.yaml")):
        text = path.read_text(encoding="utf-8")
        comments = (line for line in text.splitlines() if line.startswith("# "))
        about = next((line[2:] for line in comments if "@package" not in line), "")
        lines.append(f"  {path.stem:<15}{about}")
    return "\n".join(lines).replace("$", "$$")
