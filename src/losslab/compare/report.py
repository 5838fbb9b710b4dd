"""The `report` command, which ranks runs and other programs' logs.

It imports neither torch nor any class that a run's config names.
"""

import json
import logging
import math
import sys
import textwrap
from dataclasses import asdict
from pathlib import Path
from statistics import median_low
from typing import Any

from losslab.compare.foreign.sources import find_logs, grouped
from losslab.compare.records import find_sources, read_source
from losslab.compare.summary import Group, Record, rank, ranking_monitor, shared_axis
from losslab.console import printable
from losslab.curves.findings import is_too_short
from losslab.errors import Failure, require
from losslab.files.atomic import write_text
from losslab.files.csv_output import csv_text
from losslab.verbs import parser_for

log = logging.getLogger(__name__)
MAX_DETAILED = 5  # With more runs than this, findings are only named in the table, not explained.


def main(arguments: list[str]) -> None:
    parser = parser_for("report", takes_run=False)
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", help="run, folder of runs, or another program's log"
    )
    parser.add_argument("--json", action="store_true", help="print JSON and write no file")
    parser.add_argument(
        "--out", metavar="DIR", type=Path, default=Path(), help="output folder (default: here)"
    )
    parser.add_argument("--train-column", metavar="NAME", help="the log's train loss column")
    parser.add_argument("--val-column", metavar="NAME", help="the log's validation loss column")
    options = parser.parse_intermixed_args(arguments)
    sources: dict[Path, str] = {}
    for path in options.paths:
        for source in list(find_sources(path)) or find_logs(path) or [path]:
            sources.setdefault(Path(source).resolve(), source)
    require(any(path.exists() for path in sources), f"{options.paths[0]} does not exist")
    columns = (options.train_column, options.val_column)
    report(list(sources.values()), None if options.json else options.out, *columns)


def report(sources: list[str], out: Path | None, *columns: str | None) -> list[Record]:
    """Prints the ranking and saves it with a chart in `out`, or prints JSON if `out` is None."""
    if out is not None:
        check_outputs(out, sources)
    records, unread = [], 0
    for source, paths in grouped(sources).items():
        try:
            records += read_source(source, paths, *columns)
        except Failure as error:
            if len(sources) == 1:
                raise
            log.error("%s", error)
            unread += 1
    if out is None:
        print(json.dumps([as_json(record) for record in records], indent=2))
    elif records:
        from losslab.compare.chart import comparison_figure
        from losslab.curves.style import save_figure

        groups = rank(records)
        print_table(groups, records)
        print_findings(records)
        sys.stdout.flush()
        write_text(out / "summary.csv", csv_text(table(groups, for_file=True)))
        save_figure(comparison_figure(groups), out / "comparison.png")
        log.info("saved %s and %s", out / "summary.csv", out / "comparison.png")
    if unread:
        raise Failure(f"{unread} of {len(sources)} runs or logs could not be read")
    return records


def check_outputs(out: Path, sources: list[str]) -> None:
    """Refuses to overwrite anything but an earlier report."""
    summary, advice = out / "summary.csv", "Choose another folder with --out"
    is_input = any(Path(source).resolve() == summary.resolve() for source in sources)
    require(not is_input, f"the report would overwrite its input, {summary}. {advice}")
    if not (summary.is_file() and summary.read_bytes().startswith(b"rank,")):
        for path in (summary, out / "comparison.png"):
            require(not path.exists(), f"{path} is not from an earlier report. {advice}")


def as_json(record: Record) -> dict[str, Any]:
    return {
        "source": record.source,
        "status": record.status,
        "best_epoch": record.best and record.best["epoch"],
        "best_step": record.best and record.best.get("step"),
        "validations": len(record.validations),
        "best_val_loss": min(filter(math.isfinite, record.validations), default=None),
        "findings": [asdict(finding) for finding in record.findings],
        "note": record.note,
    }


def table(groups: list[Group], for_file: bool) -> list[list[Any]]:
    """The header, and a row for each group. `for_file` gives deviations their own columns."""
    found = dict.fromkeys(name for group in groups for name in group.metrics)
    names = sorted(found, key=lambda name: (not name.startswith("val"), name.startswith("test")))
    axis = shared_axis([record for group in groups for record in group.records])
    rows: list[dict[str, Any]] = []
    for position, group in enumerate(groups, start=1):
        bests = [int(best[axis]) for best in group.best_rows if best]
        row = {"rank": position, **group.settings, "n": len(group.averaged)}
        row[f"best_{axis}"] = median_low(bests) if bests else None
        for name in names:
            mean, deviation = group.metrics.get(name, (None, None))
            if for_file:
                row |= {name: mean, f"{name}_std": deviation}
            else:
                spread = "" if deviation is None else f" ± {deviation:.2g}"
                row[name] = None if mean is None else f"{mean:.4g}{spread}"
        sources = [record.source for record in group.records]
        source = "; ".join(sources) if for_file or len(sources) == 1 else f"{sources[0]} ..."
        rows.append(row | {"status": group.status, "findings": group.findings, "source": source})
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def cell_text(cell: object) -> str:
    """A cell as terminal text, with floats rounded. summary.csv keeps every digit."""
    if isinstance(cell, float):
        cell = float(f"{cell:.6g}")
    return "" if cell is None else printable(str(cell))


def print_table(groups: list[Group], records: list[Record]) -> None:
    rows = table(groups, for_file=False)
    cells = [[cell_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    metric = printable(ranking_monitor(records).metric)
    heading = f"Ranked by {metric} at each run's best {shared_axis(records)}"
    if any(group.is_cross_validation for group in groups):
        heading += " (for cross-validation, at the best of the folds' mean curve)"
    print(heading)
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def print_findings(records: list[Record]) -> None:
    for record in records:
        if len(records) <= MAX_DETAILED and record.rows:
            lines = [finding.text() for finding in record.findings]
            if record.note:
                lines.append(record.note)
            print(printable(f"\n{record.source}"))
            for line in lines or ["no findings"]:
                print(printable(textwrap.fill(f"  {line}", 100, subsequent_indent="    ")))
        elif record.remarks:
            print(printable(f"{record.source}: {' '.join(record.remarks)}"))
    unpruned = [record for record in records if record.rows and record.status != "pruned"]
    short = sum(is_too_short(record.rows) for record in unpruned)
    if short and len(records) > MAX_DETAILED:
        print(f"\nIn {short} of {len(records)} runs, the curves are too short to diagnose fully.")
