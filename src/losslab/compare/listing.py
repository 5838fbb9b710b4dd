"""`list`: one line for each run or sweep, newest first."""

import json
import os
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from losslab.console import printable
from losslab.errors import Failure, require
from losslab.runs.find import LOGS, find_runs, start_time, sweep_of
from losslab.runs.folder import Run
from losslab.verbs import parser_for

AGES = {"d": 86400, "h": 3600, "min": 60, "s": 1}
SIZES = {"GB": 10**9, "MB": 10**6, "kB": 10**3}


class Entry(NamedTuple):
    source: str
    sweep: str | None
    started: float
    status: str
    metric: str | None
    mode: str | None
    score: float | None
    findings: list[str]
    bytes: int


def main(arguments: list[str]) -> None:
    parser = parser_for("list", takes_run=False)
    parser.add_argument("path", metavar="PATH", nargs="?", type=Path, default=LOGS)
    parser.add_argument("--json", action="store_true", help="print an entry for each run")
    options = parser.parse_args(arguments)
    require(options.path.is_dir(), f"{options.path} is not a folder")
    entries = sorted(map(entry_of, find_runs(options.path)), key=lambda each: -each.started)
    if options.json:
        print(json.dumps([entry._asdict() for entry in entries], indent=2))
        return
    by_line = defaultdict(list)
    for entry in entries:  # A sweep is one line, unless it is itself being listed.
        is_inside = entry.sweep and Path(entry.sweep).parent.is_relative_to(options.path)
        by_line[entry.sweep if is_inside else entry.source].append(entry)
    rows = [["run", "age", "status", "score", "size", "findings"]]
    rows += [line_of(str(name), jobs) for name, jobs in by_line.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def entry_of(run: Run) -> Entry:
    result, status, monitor = run.readable_result(), "damaged", {}
    with suppress(Failure):
        monitor = result.get("monitor") or run.config()["monitor"]  # YAML is slow to read.
        status = run.status()
    sweep, metric = sweep_of(run), monitor.get("metric")
    return Entry(
        source=str(run.path),
        sweep=str(sweep) if sweep else None,
        started=start_time(run, result),
        status=status,
        metric=metric,
        mode=monitor.get("mode"),
        score=result.get("metrics", {}).get(metric or ""),
        findings=[finding["kind"] for finding in result.get("findings", [])],
        bytes=size_of(str(run.path), set()),
    )


def size_of(folder: str, counted: set[int]) -> int:
    """Hard links count once, as best.ckpt and last.ckpt may be one file."""
    total = 0
    with suppress(OSError), os.scandir(folder) as found:  # A running job replaces its files.
        for each in found:
            if each.is_dir(follow_symlinks=False):
                total += size_of(each.path, counted)
            elif each.inode() not in counted:
                counted.add(each.inode())
                total += each.stat(follow_symlinks=False).st_size
    return total


def line_of(name: str, jobs: list[Entry]) -> list[str]:
    """A run's cells, or a sweep's, whose score and findings are those of its best job."""
    first, statuses = jobs[0], Counter(job.status for job in jobs)
    scored = [job for job in jobs if job.score is not None and job.metric == first.metric]
    choose = max if first.mode == "max" else min
    best = choose(scored, key=lambda job: job.score or 0, default=first)
    is_sweep = name != first.source
    cells = [
        name,
        with_unit(time.time() - first.started, AGES),
        ", ".join(f"{n} {status}" for status, n in statuses.items()) if is_sweep else first.status,
        "" if best.score is None else f"{best.metric} {best.score:.4g}",
        with_unit(sum(job.bytes for job in jobs), SIZES),
        ", ".join(best.findings),
    ]
    return [printable(" ".join(cell.split())) for cell in cells]


def with_unit(value: float, units: dict[str, int]) -> str:
    unit = next((name for name, size in units.items() if value >= 2 * size), [*units][-1])
    return f"{max(value, 0) / units[unit]:.0f} {unit}"
