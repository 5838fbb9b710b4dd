"""Finds runs and other programs' logs, and reads each as a `Record` for the report."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from losslab.compare.foreign.sources import EVENTS
from losslab.compare.origin import Code, Data
from losslab.compare.summary import Record
from losslab.config.settings import settings_of
from losslab.curves.history import Monitor
from losslab.errors import Failure
from losslab.runs.code import versions_of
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
    provenance, info = result.get("provenance", {}), run.data_info()
    settings = used_settings(settings_of(config, result), provenance.get("command") or "")
    metrics = {k: v for k, v in result.get("metrics", {}).items() if isinstance(v, int | float)}
    tested = {name: value for name, value in metrics.items() if name.startswith("test")}
    try:
        monitor = Monitor(**config["monitor"]) if rows else Monitor()
    except (TypeError, AttributeError) as error:
        raise Failure(f"{run.config_file} is damaged: {error}") from error
    record = Record(source, rows, monitor, settings, run.status(), tested)
    record.command = provenance.get("command")
    record.code = Code(versions_of(result), provenance.get("git_commit"))
    record.data = Data(
        loader=settings.get("data._target_"),
        target=settings.get("data.target"),
        path=settings.get("data.file") or settings.get("data.root"),
        outputs=info.classes or info.targets,
        fingerprint=info.fingerprint and (run.labels_hash() or info.fingerprint),
    )
    if result.get("revalidated"):
        counters = {"epoch": result.get("best_epoch") or 0, "step": result.get("best_step") or 0}
        record.revalidated = counters | metrics
    return record


def used_settings(settings: dict[str, Any], command: str) -> dict[str, Any]:
    """The settings without those that had no effect on the run."""
    # After `model._target_=mine.Net`, the option of the `model` group names a class that never ran.
    unused = set(re.findall(r" '?\+*(\w+)\._target_=", command))
    if settings.get("data.folds"):
        unused.add("data.val_size")
    return {key: value for key, value in settings.items() if key not in unused}
