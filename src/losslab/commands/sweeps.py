"""Ends every `-m` sweep with a report in its folder."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from losslab.analysis.history import Monitor
from losslab.commands.report import find_sources, report
from losslab.errors import Failure, UsageError
from losslab.runs.folder import Run

log = logging.getLogger(__name__)
started: list[Path] = []


class NoteFolder(Callback):
    """Only notes the folder: Hydra skips `on_multirun_end` when a job raises."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        folder = Path(config.hydra.sweep.dir).resolve()
        if Run(folder).files() or any(Run(job).files() for job in folder.glob("*/")):
            log.error("%s already holds runs: choose another hydra.sweep.dir", folder)
            raise SystemExit(UsageError.exit_status)  # Hydra turns an Exception into a warning
        started.append(folder)


@contextmanager
def reported_sweep() -> Iterator[None]:
    failed = []
    try:
        yield
    finally:
        if started:
            folder = started.pop()
            if sources := list(find_sources(folder)):
                records = report(sources, folder)
                failed = [record.source for record in records if record.status != "finished"]
    if failed:
        raise Failure(f"{len(failed)} of {len(records)} jobs did not finish: {', '.join(failed)}")


def objective(run: Run) -> float:
    """A job that did not finish gets the worst score: Optuna stops at an error or a NaN."""
    result, monitor = run.result(), run.config()["monitor"]
    value = result["metrics"].get(monitor["metric"])
    if result["status"] == "finished" and value is not None:
        return value
    return -math.inf if monitor["mode"] == "max" else math.inf


def direction(metric: str, mode: Any) -> str:
    """The monitor's mode in Optuna's words."""
    return f"{Monitor(metric, mode).mode}imize"
