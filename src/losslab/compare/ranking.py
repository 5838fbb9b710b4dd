"""Ranks the rows of each task by one score, and decides which are worse than the best."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal, NamedTuple

from losslab.compare.intervals import Interval, Sample, interval
from losslab.compare.summary import Group, Record, cost, rank, ranking_monitor
from losslab.curves.history import Monitor
from losslab.errors import require

Verdict = Literal["best", "worse", "unclear"]


class Comparison(NamedTuple):
    difference: float | None = None  # The row's mean score minus that of the best row.
    interval: Interval | None = None
    verdict: Verdict | None = None


@dataclass
class Ranking:
    """One table: the groups of one task, with the best first."""

    groups: list[Group]
    monitor: Monitor
    task: str = ""  # It is empty if the report has only one task.

    @property
    def records(self) -> list[Record]:
        return [record for group in self.groups for record in group.records]

    @cached_property
    def samples(self) -> list[Sample]:
        """Each row's scores. Runs that did not finish are no evidence, so they have none."""
        return [
            group.sample(self.monitor.metric)
            if group.averaged[0].status in ("finished", None)
            else Sample({})
            for group in self.groups
        ]

    @cached_property
    def comparisons(self) -> list[Comparison]:
        metric, best = self.monitor.metric, self.samples[0]
        means = [each.metrics[metric][0] for each in self.groups if metric in each.metrics]
        rows = sum(len(sample.units) > 1 for sample in self.samples)
        found = [Comparison(0.0, None, "best" if len(best.units) > 1 else None)] if means else []
        for mean, sample in zip(means[1:], self.samples[1:], strict=False):
            verdict: Verdict | None = None
            if limits := interval(sample, best, rows):
                is_worse = limits.low > 0 if self.monitor.mode == "min" else limits.high < 0
                verdict = "worse" if is_worse else "unclear"
            found.append(Comparison(mean - means[0], limits, verdict))
        return found + [Comparison()] * (len(self.groups) - len(found))  # These have no score.


def rankings_of(
    records: list[Record], metric: str | None = None, mode: Literal["min", "max"] | None = None
) -> list[Ranking]:
    """A ranking for each task, by `metric` or else by the runs' own monitor."""
    groups = rank(records)
    if metric and groups:
        names = sorted({name for group in groups for name in group.metrics})
        require(metric in names, f"--metric {metric}: the runs have only {', '.join(names)}")
    tasks = [list(members) for _, members in groupby(groups, lambda group: group.task)]
    rankings = []
    for number, members in enumerate(tasks, start=1):
        own = [record for group in members for record in group.records]
        monitor = chosen_monitor(metric, mode, records) if metric else ranking_monitor(own)
        members.sort(key=lambda group: cost(group, monitor))
        task = f"Task {number}: {own[0].data.description}" if len(tasks) > 1 else ""
        rankings.append(Ranking(members, monitor, task))
    return rankings


def chosen_monitor(
    metric: str, mode: Literal["min", "max"] | None, records: list[Record]
) -> Monitor:
    """The user's metric with its direction. A run that monitors val/f1 also tells test/f1's."""
    name = metric.split("/", 1)[-1]
    modes = {each.monitor.mode for each in records if each.monitor.metric.split("/", 1)[-1] == name}
    if mode is None and len(modes) == 1:
        [mode] = modes
    require(
        mode or metric.endswith(("loss", "acc")),
        f"--metric {metric}: add --mode min if lower is better, or --mode max if higher is",
    )
    return Monitor(metric, mode)
