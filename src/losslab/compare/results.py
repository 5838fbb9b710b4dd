"""The report for programs to read, with every digit: summary.csv and `--json`."""

import math
from dataclasses import asdict
from statistics import median_low
from typing import Any

from losslab.compare.ranking import Comparison, Ranking
from losslab.compare.summary import Group, Record, shared_axis
from losslab.curves.history import Axis, metrics_of


def metric_names(groups: list[Group]) -> list[str]:
    """The metrics of all groups, with validation's first and the test set's last."""
    found = dict.fromkeys(name for group in groups for name in group.metrics)
    return sorted(found, key=lambda name: (not name.startswith("val"), name.startswith("test")))


def typical_best(group: Group, axis: Axis) -> int | None:
    bests = [int(best[axis]) for best in group.best_rows if best]
    return median_low(bests) if bests else None


def conclusion(group: Group, comparison: Comparison) -> dict[str, Any]:
    difference, interval, verdict = comparison
    return {
        "difference": difference,
        "ci_low": interval.low if interval else None,
        "ci_high": interval.high if interval else None,
        "verdict": verdict,
        "task": group.task + 1,
        "code_version": group.code or None,
        "data_version": group.data or None,
    }


def summary_rows(rankings: list[Ranking]) -> list[list[Any]]:
    """The header of summary.csv, and a row for each group."""
    names = metric_names([group for ranking in rankings for group in ranking.groups])
    axis = shared_axis([record for ranking in rankings for record in ranking.records])
    rows = []
    for ranking in rankings:
        for index, group in enumerate(ranking.groups):
            row = {"rank": index + 1, **group.settings, "n": len(group.averaged)}
            row[f"best_{axis}"] = typical_best(group, axis)
            for name in names:
                row[name], row[f"{name}_std"] = group.metrics.get(name, (None, None))
            row |= {"status": group.status, "findings": group.findings}
            row["source"] = "; ".join(record.source for record in group.records)
            rows.append(row | conclusion(group, ranking.comparisons[index]))
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def json_entries(records: list[Record], rankings: list[Ranking]) -> list[dict[str, Any]]:
    """An entry for each record, in the order given, with what the table says about its row."""
    rows: dict[int, dict[str, Any]] = {}
    for ranking in rankings:
        for index, group in enumerate(ranking.groups):
            row = {"rank": index + 1, "metric": ranking.monitor.metric}
            row |= conclusion(group, ranking.comparisons[index])
            rows |= {id(record): row for record in group.records}
    return [strict(as_json(record) | rows[id(record)]) for record in records]


def as_json(record: Record) -> dict[str, Any]:
    lowest = min(filter(math.isfinite, record.validations), default=None)
    return {
        "source": record.source,
        "status": record.status,
        "best_epoch": record.best and record.best["epoch"],
        "best_step": record.best and record.best.get("step"),
        "validations": len(record.validations),
        "best_val_loss": record.revalidated.get("val/loss") if record.revalidated else lowest,
        "findings": [asdict(finding) for finding in record.findings],
        "note": record.note,
        "settings": record.settings,
        "metrics": metrics_of(record.best) | record.test_metrics,
    }


def strict(value: Any) -> Any:
    """The value as JSON allows it: null for NaN and infinity, and text for a date or the like."""
    if isinstance(value, dict):
        return {str(key): strict(each) for key, each in value.items()}
    if isinstance(value, list):
        return [strict(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else str(value)
