"""Many runs as one ranked table, with repeats of a setting grouped."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev
from typing import Any

from losslab.curves.findings import Finding, diagnose, too_short
from losslab.curves.history import Axis, Monitor, Row, axis_of, metrics_of

REPEATS = ("seed", "data.fold")


@dataclass
class Record:
    """A run, or a history file, which has no settings and no status."""

    source: str
    rows: list[Row]
    monitor: Monitor = field(default_factory=Monitor)
    settings: dict[str, Any] = field(default_factory=dict)
    status: str | None = None
    test_metrics: Row = field(default_factory=dict)
    given_axis: Axis | None = None
    remarks: list[str] = field(default_factory=list)  # on how a file was read

    @cached_property
    def axis(self) -> Axis:
        interval = self.settings.get("trainer.val_check_interval")
        return self.given_axis or axis_of(self.rows, interval)

    @cached_property
    def best(self) -> Row | None:
        return self.monitor.best(self.rows)

    @cached_property
    def findings(self) -> list[Finding]:
        return diagnose(self.rows, self.axis)

    @property
    def note(self) -> str | None:
        return "; ".join(filter(None, [*self.remarks, too_short(self.rows, self.axis)])) or None

    @property
    def validations(self) -> list[float]:
        return [row["val/loss"] for row in self.rows if "val/loss" in row]


@dataclass
class Group:
    settings: dict[str, Any]  # only those that differ between groups
    records: list[Record]

    @cached_property
    def scored(self) -> list[Record]:
        """Runs that were cut short would skew the mean of those that were not."""
        finished = [record for record in self.records if record.status == "finished"]
        return finished or self.records

    @cached_property
    def is_cross_validation(self) -> bool:
        return len({record.settings.get("data.fold") for record in self.scored}) > 1

    @cached_property
    def best_rows(self) -> list[Row | None]:
        """For each scored run. Folds all give the row at which their mean curve is best.

        Each fold's own best would be chosen on the very samples that then score it.
        """
        monitor = self.scored[0].monitor
        curves = [[row for row in each.rows if monitor.metric in row] for each in self.scored]
        points = list(zip(*filter(None, curves), strict=False))  # as far as every fold got
        if not (self.is_cross_validation and points):
            return [record.best for record in self.scored]
        best = iter(min(points, key=lambda rows: fmean(map(monitor.cost, rows))))
        return [next(best) if curve else None for curve in curves]

    @cached_property
    def metrics(self) -> dict[str, tuple[float, float | None]]:
        """Mean and sample standard deviation, over `best_rows`."""
        found = defaultdict(list)
        for record, row in zip(self.scored, self.best_rows, strict=True):
            for name, value in (metrics_of(row) | record.test_metrics).items():
                if math.isfinite(value):
                    found[name].append(value)
        return {k: (fmean(v), stdev(v) if len(v) > 1 else None) for k, v in found.items()}

    @property
    def label(self) -> str:
        settings = (f"{key}={value}" for key, value in self.settings.items() if value is not None)
        return " ".join(settings) or self.records[0].source

    def tally(self, words: list[str]) -> str:
        total = len(self.records)
        counts = Counter(words).items()
        return ", ".join(word if n == total else f"{word} {n}/{total}" for word, n in counts)

    @property
    def status(self) -> str:
        return self.tally([record.status for record in self.records if record.status])

    @property
    def findings(self) -> str:
        return self.tally([finding.kind for record in self.records for finding in record.findings])


def shared_axis(records: list[Record]) -> Axis:
    """Steps if any history counts in them, and all can."""
    have_steps = all("step" in row for record in records for row in record.rows[:1])
    return "step" if have_steps and any(record.axis == "step" for record in records) else "epoch"


def ranking_monitor(records: list[Record]) -> Monitor:
    """The runs' own monitor if they share one that is not on train or test data; else val/loss."""
    first = records[0].monitor
    shared = all(record.monitor == first for record in records)
    return first if shared and not first.metric.startswith(("train", "test")) else Monitor()


def rank(records: list[Record]) -> list[Group]:
    runs = [record.settings for record in records if record.settings]
    keys = dict.fromkeys(key for run in runs for key in run if key not in REPEATS)
    differing = [key for key in keys if len({repr(run.get(key)) for run in runs}) > 1]

    def implied(key: str) -> bool:
        """Whether it only follows its group's choice, as `scheduler.drop` follows `scheduler`."""
        group, _, name = key.partition(".")
        constant = len({repr(run[key]) for run in runs if key in run}) == 1
        return group in differing and bool(name) and (constant or name.endswith("_target_"))

    shown = [key for key in differing if not implied(key)]
    groups: dict[str, Group] = {}
    for record in records:
        settings = record.settings
        identity = repr([settings.get(key) for key in differing]) if settings else record.source
        group = groups.setdefault(identity, Group({key: settings.get(key) for key in shown}, []))
        group.records.append(record)
    monitor = ranking_monitor(records)
    return sorted(groups.values(), key=lambda group: cost(group, monitor))


def cost(group: Group, monitor: Monitor) -> float:
    return monitor.cost({name: mean for name, (mean, _) in group.metrics.items()})
