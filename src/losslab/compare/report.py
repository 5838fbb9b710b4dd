"""The `report` command, which ranks runs and other programs' logs.

It imports neither torch nor any class that a run's config names.
"""

import json
import logging
import sys
from pathlib import Path
from typing import Literal

from losslab.compare.foreign.sources import find_logs, grouped
from losslab.compare.formats import FORMATS, wrapped
from losslab.compare.ranking import rankings_of
from losslab.compare.records import find_sources, read_source
from losslab.compare.results import json_entries, summary_rows
from losslab.compare.summary import Record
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
    parser.add_argument("--metric", metavar="NAME", help="the score (default: the runs' monitor)")
    parser.add_argument("--mode", choices=["min", "max"], help="whether low or high is better")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--format", choices=list(FORMATS), help="of the table (default: text)")
    output.add_argument("--json", action="store_true", help="print JSON and write no file")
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
    require(options.metric or not options.mode, "--mode needs --metric")
    report(
        list(sources.values()),
        None if options.json else options.out,
        *columns,
        metric=options.metric,
        mode=options.mode,
        table_format=options.format or "text",
    )


def report(
    sources: list[str],
    out: Path | None,
    *columns: str | None,
    metric: str | None = None,
    mode: Literal["min", "max"] | None = None,
    table_format: str = "text",
) -> list[Record]:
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
    rankings = rankings_of(records, metric, mode)
    if out is None:
        print(json.dumps(json_entries(records, rankings), indent=2))
    elif records:
        from losslab.compare.chart import comparison_figure
        from losslab.curves.style import save_figure

        print("\n\n".join(map(FORMATS[table_format], rankings)))
        if table_format == "text":
            print_findings(records)
        sys.stdout.flush()
        write_text(out / "summary.csv", csv_text(summary_rows(rankings)))
        figure = comparison_figure(rankings)
        save_figure(figure, out / "comparison.png")
        save_figure(figure, out / "comparison.pdf")
        log.info("saved %s, comparison.png and comparison.pdf", out / "summary.csv")
    if unread:
        raise Failure(f"{unread} of {len(sources)} runs or logs could not be read")
    return records


def check_outputs(out: Path, sources: list[str]) -> None:
    """Refuses to overwrite anything but an earlier report."""
    summary, advice = out / "summary.csv", "Choose another folder with --out"
    is_input = any(Path(source).resolve() == summary.resolve() for source in sources)
    require(not is_input, f"the report would overwrite its input, {summary}. {advice}")
    header = summary.read_bytes().partition(b"\n")[0] if summary.is_file() else b""
    if not header.startswith(b"rank,"):
        foreign = [summary, out / "comparison.png", out / "comparison.pdf"]
    else:  # A report from before version 0.4 has no verdicts, and wrote no PDF.
        foreign = [] if b",verdict" in header else [out / "comparison.pdf"]
    for path in foreign:
        require(not path.exists(), f"{path} is not from an earlier report. {advice}")


def print_findings(records: list[Record]) -> None:
    for record in records:
        if len(records) <= MAX_DETAILED and record.rows:
            lines = [finding.text() for finding in record.findings]
            if record.note:
                lines.append(record.note)
            print(f"\n{wrapped(record.source)}")
            for line in lines or ["no findings"]:
                print(wrapped(line, indent="  "))
        elif record.remarks:
            print(wrapped(f"{record.source}: {' '.join(record.remarks)}"))
    unpruned = [record for record in records if record.rows and record.status != "pruned"]
    short = sum(is_too_short(record.rows) for record in unpruned)
    if short and len(records) > MAX_DETAILED:
        print(f"\nIn {short} of {len(records)} runs, the curves are too short to diagnose fully.")
