"""Finds runs and other programs' logs, and reads each as a `Record` for the report."""

import os
from collections.abc import Iterator
from pathlib import Path

from losslab.compare.foreign.sources import EVENTS
from losslab.compare.summary import Record
from losslab.config.settings import settings_of
from losslab.curves.history import Monitor
from losslab.errors import Failure
from losslab.runs.folder import Run


def find_sources(path: str | Path) -> Iterator[str]:
    for folder, children, files in os.walk(path):
        run = Run(folder)
        if run.result_file.name in files or {run.config_file.name, run.log.name} <= set(files):
            children.clear()
            yield folder
        elif run.history_file.name in files:  # from the callbacks alone, in a notebook
            yield str(run.history_file)
        visible = [name for name in children if not name.startswith(".")]
        children[:] = sorted(visible, key=lambda name: (len(name), name))  # job 2 before job 10


def read_source(source: str, paths: list[Path], *columns: str | None) -> list[Record]:
    path = paths[0]
    if path.is_dir() and (Run(path).config_file.exists() or not any(path.rglob(f"*{EVENTS}*"))):
        return [read_run(source)]
    from losslab.compare.foreign.rows import read_records  # imports pandas, which takes a while

    return read_records(source, paths, *columns)


def read_run(source: str) -> Record:
    run = Run.open(source)
    config, result, rows = run.config(), run.result(), run.history()
    settings = settings_of(config, result)
    metrics = result.get("metrics", {}).items()
    tested = {k: v for k, v in metrics if k.startswith("test") and isinstance(v, int | float)}
    try:
        monitor = Monitor(**config["monitor"]) if rows else Monitor()
    except (TypeError, AttributeError) as error:
        raise Failure(f"{run.config_file} is damaged: {error}") from error
    return Record(source, rows, monitor, settings, run.status(), tested)
