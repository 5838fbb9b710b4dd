"""Groups runs that differ only in seed or cross-validation fold, and ranks the groups."""

import math
import operator
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev
from typing import Any

from losslab.compare.intervals import Repeat, Sample
from losslab.compare.origin import Code, Data, letter, number_alike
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
    code: Code = field(default_factory=Code)
    data: Data = field(default_factory=Data)
    command: str | None = None
    revalidated: Row | None = None  # The best row, if it was measured again on best.ckpt.

    @property
    def repeat(self) -> Repeat:
        return Repeat(*(self.settings.get(key) for key in REPEAT_KEYS))

    @cached_property
    def axis(self) -> Axis:
        interval = self.settings.get("trainer.val_check_interval")
        return self.given_axis or axis_of(self.rows, interval)

    @cached_property
    def best(self) -> Row | None:
        return self.revalidated or self.monitor.best(self.rows)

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
    task: int = 0
    code: str = ""  # A letter, if the runs of this task differ in their code.
    data: str = ""  # A letter, if they differ in their data's fingerprint.

    @cached_property
    def eligible(self) -> list[Record]:
        """The finished runs, or all if none finished. Unfinished runs would skew the mean."""
        finished = [record for record in self.records if record.status == "finished"]
        return finished or self.records

    @cached_property
    def averaged(self) -> list[Record]:
        """The first eligible run of each seed and fold. A second one is no new evidence."""
        first: dict[Repeat, Record] = {}
        for record in self.eligible:
            first.setdefault(record.repeat, record)
        return list(first.values())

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
        rows = [next(best) if curve else None for curve in curves]
        return [each.revalidated or row for each, row in zip(self.averaged, rows, strict=True)]

    @cached_property
    def scores(self) -> dict[str, dict[Repeat, float]]:
        """Each metric's finite values in `best_rows`."""
        found: dict[str, dict[Repeat, float]] = defaultdict(dict)
        for record, row in zip(self.averaged, self.best_rows, strict=True):
            for name, value in (metrics_of(row) | record.test_metrics).items():
                if math.isfinite(value):
                    found[name][record.repeat] = value
        return dict(found)

    def sample(self, metric: str) -> Sample:
        return Sample(self.scores.get(metric, {}), self.records[0].settings.get("data.folds"))

    @cached_property
    def metrics(self) -> dict[str, tuple[float, float | None]]:
        """Each metric's mean and sample standard deviation over `best_rows`."""
        found = {name: list(scores.values()) for name, scores in self.scores.items()}
        return {k: (fmean(v), stdev(v) if len(v) > 1 else None) for k, v in found.items()}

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
    records = [record for record in records if record.rows] or records
    first = records[0].monitor
    shared = all(record.monitor == first for record in records)
    return first if shared and not first.metric.startswith(("train", "test")) else Monitor()


def rank(records: list[Record]) -> list[Group]:
    """The records grouped into repeats, task by task, with each task's best group first."""
    # Runs that never trained come last, as they may not have recorded their code and data.
    records = sorted(records, key=lambda record: not record.rows)
    differing = differing_keys(records)
    shown = shown_keys(records)
    ranked = []
    for task, members in enumerate(split_by_task(records)):
        runs = [record for record in members if record.settings and record.rows]
        codes = letters(runs, number_alike([run.code for run in runs], Code.agrees))
        data = letters(runs, number_alike([run.data.fingerprint for run in runs], operator.eq))
        by_settings: dict[str, list[Group]] = defaultdict(list)
        for record in members:
            settings = record.settings
            identity = repr([settings.get(key) for key in differing]) if settings else record.source
            alike = by_settings[identity]
            origin = codes.get(id(record), ""), data.get(id(record), "")
            same = (each for each in alike if (each.code, each.data) == origin or not record.rows)
            if not (group := next(same, None)):
                group = Group({key: settings.get(key) for key in shown}, [], task, *origin)
                alike.append(group)
            group.records.append(record)
        monitor = ranking_monitor(members)
        groups = [group for alike in by_settings.values() for group in alike]
        ranked += sorted(groups, key=lambda group: cost(group, monitor))
    return ranked


def letters(runs: list[Record], numbers: list[int]) -> dict[int, str]:
    """Each run's number as a letter, by the run's `id`. It is empty if all have the same."""
    pairs = zip(runs, numbers, strict=True)
    return {id(run): letter(number) for run, number in pairs} if any(numbers) else {}


def split_by_task(records: list[Record]) -> list[list[Record]]:
    """A list of records for each task. Logs do not name theirs, and join the runs' if it is one."""
    runs = [record for record in records if record.settings]
    tasks = defaultdict(list)
    numbers = number_alike([run.data for run in runs], Data.has_same_task)
    for run, number in zip(runs, numbers, strict=True):
        tasks[number].append(run)
    if len(tasks) <= 1:
        return [records] if records else []
    logs = [record for record in records if not record.settings]
    return [each for each in (*tasks.values(), logs) if each]


def differing_keys(records: list[Record]) -> list[str]:
    runs = [record.settings for record in records if record.settings]
    keys = dict.fromkeys(key for run in runs for key in run if key not in REPEAT_KEYS)
    return [key for key in keys if len({repr(run.get(key)) for run in runs}) > 1]


def shown_keys(records: list[Record]) -> list[str]:
    """The differing keys, without those that only vary with their config group's option."""
    runs = [record.settings for record in records if record.settings]
    differing = differing_keys(records)

    def is_implied(key: str) -> bool:
        group, _, name = key.partition(".")
        if not (name and group in differing and all(group in run for run in runs)):
            return False
        if name.endswith("_target_"):
            pairs = {(run[group], repr(run.get(key))) for run in runs}
            return len(pairs) == len({run[group] for run in runs})
        return len({repr(run[key]) for run in runs if key in run}) == 1

    return [key for key in differing if not is_implied(key)]


def cost(group: Group, monitor: Monitor) -> float:
    return monitor.cost({name: mean for name, (mean, _) in group.metrics.items()})
