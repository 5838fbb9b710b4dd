"""Groups runs that differ only in seed or cross-validation fold, and ranks the groups."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev
from typing import Any

from losslab.curves.findings import Finding, diagnose, too_short
from losslab.curves.history import Axis, Monitor, Row, axis_of, metrics_of

REPEAT_KEYS = ("seed", "data.fold")  # Runs that differ only in these repeat one experiment.


@dataclass
class Record:
    """One history to compare: a run's, or that of a log file, which has no settings or status."""

    source: str
    rows: list[Row]
    monitor: Monitor = field(default_factory=Monitor)
    settings: dict[str, Any] = field(default_factory=dict)
    status: str | None = None
    test_metrics: Row = field(default_factory=dict)
    given_axis: Axis | None = None
    remarks: list[str] = field(default_factory=list)  # These sentences say how a log was read.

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
        return " ".join(filter(None, [*self.remarks, too_short(self.rows, self.axis)])) or None

    @property
    def validations(self) -> list[float]:
        return [row["val/loss"] for row in self.rows if "val/loss" in row]


@dataclass
class Group:
    """The repeats of one experiment, which make one row of the table."""

    settings: dict[str, Any]  # Only the settings that differ between groups are kept.
    records: list[Record]

    @cached_property
    def averaged(self) -> list[Record]:
        """The finished runs, or all if none finished. Unfinished runs would skew the mean."""
        finished = [record for record in self.records if record.status == "finished"]
        return finished or self.records

    @cached_property
    def is_cross_validation(self) -> bool:
        return len({record.settings.get("data.fold") for record in self.averaged}) > 1

    @cached_property
    def best_rows(self) -> list[Row | None]:
        """The history row to report for each averaged run, which is normally its best.

        In cross-validation, every fold reports the row at which the folds' mean curve is best.
        A fold's own best row would be optimistic, being chosen on the samples that score it.
        """
        monitor = self.averaged[0].monitor
        curves = [[row for row in each.rows if monitor.metric in row] for each in self.averaged]
        points = list(zip(*filter(None, curves), strict=False))  # This ends at the shortest fold.
        if not (self.is_cross_validation and points):
            return [record.best for record in self.averaged]
        best = iter(min(points, key=lambda rows: fmean(map(monitor.cost, rows))))
        return [next(best) if curve else None for curve in curves]

    @cached_property
    def metrics(self) -> dict[str, tuple[float, float | None]]:
        """Each metric's mean and sample standard deviation over `best_rows`."""
        found = defaultdict(list)
        for record, row in zip(self.averaged, self.best_rows, strict=True):
            for name, value in (metrics_of(row) | record.test_metrics).items():
                if math.isfinite(value):
                    found[name].append(value)
        return {k: (fmean(v), stdev(v) if len(v) > 1 else None) for k, v in found.items()}

    @property
    def label(self) -> str:
        settings = (f"{key}={value}" for key, value in self.settings.items() if value is not None)
        return " ".join(settings) or self.records[0].source

    def tally(self, words: list[str]) -> str:
        """The words with how many runs have each, such as "finished 2/3, failed 1/3"."""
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
    """The x axis for all records: "step" if any uses steps and all have them, else "epoch"."""
    have_steps = all("step" in row for record in records for row in record.rows[:1])
    return "step" if have_steps and any(record.axis == "step" for record in records) else "epoch"


def ranking_monitor(records: list[Record]) -> Monitor:
    """The monitor to rank by: the one that all runs share, or val/loss.

    A shared monitor of a train or test metric is not used, since it would flatter the winner.
    """
    first = records[0].monitor
    shared = all(record.monitor == first for record in records)
    return first if shared and not first.metric.startswith(("train", "test")) else Monitor()


def rank(records: list[Record]) -> list[Group]:
    """The records grouped by their settings, with the best group first."""
    runs = [record.settings for record in records if record.settings]
    keys = dict.fromkeys(key for run in runs for key in run if key not in REPEAT_KEYS)
    differing = [key for key in keys if len({repr(run.get(key)) for run in runs}) > 1]

    def implied(key: str) -> bool:
        """Whether the key only varies with its config group, like `scheduler.drop`."""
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
