"""Finds the runs under a folder, and the newest of them."""

import os
from collections.abc import Iterator
from pathlib import Path

from losslab.errors import require
from losslab.runs import SWEEP_FILE
from losslab.runs.folder import Result, Run

LOGS = Path("logs")


def find_runs(path: Path) -> Iterator[Run]:
    for folder, children, files in os.walk(path):
        if "config.yaml" in files and ("result.json" in files or "train.log" in files):
            children.clear()
            yield Run(folder)
        children[:] = [name for name in children if not name.startswith(".")]


def sweep_of(run: Run) -> Path | None:
    return run.path.parent if (run.path.parent / SWEEP_FILE).exists() else None


def start_time(run: Run, result: Result) -> float:
    """In seconds since 1970. A run from before version 0.4 has only its config's time."""
    return result.get("provenance", {}).get("started") or run.config_file.stat().st_mtime


def latest(whole_sweep: bool) -> Path:
    """The newest run in logs/, or with `whole_sweep` the sweep that it belongs to, if any."""
    runs = list(find_runs(LOGS))
    require(runs, f"`latest` is the newest run in {LOGS.resolve()}, and there is none")
    newest = max(runs, key=lambda run: start_time(run, run.readable_result()))
    return (whole_sweep and sweep_of(newest)) or newest.path
