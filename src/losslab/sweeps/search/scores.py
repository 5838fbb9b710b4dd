"""Turns the runs of a trial into its score, and decides which failures cost a trial."""

import math

import optuna
from optuna.trial import TrialState

from losslab.compare.records import read_run
from losslab.compare.summary import Group
from losslab.curves.history import Monitor
from losslab.errors import Failure, UsageError, require
from losslab.runs.folder import Run
from losslab.sweeps.faults import Fault

MOST_FAILURES = 3


class Scores:
    """Tells the study how trials did. A trial that it is not told of runs again on resume."""

    def __init__(self, study: optuna.Study, monitor: Monitor, resume: str) -> None:
        self.study, self.monitor, self.resume = study, monitor, resume
        self.worst = math.inf if monitor.mode == "min" else -math.inf
        # A failure is blamed on the trial's settings only once a later trial has worked.
        self.failed: dict[int, str] = {}
        self.first_new = len(study.get_trials(deepcopy=False))

    def stop_on(self, faults: list[Fault]) -> None:
        """Stops the search if one of these faults would hit any other trial too."""
        for fault in faults:
            if fault.cause == "setup":
                raise UsageError(fault.message)
            if fault.cause == "machine":
                raise self.stopped(fault.message)

    def record(self, number: int, runs: list[Run], faults: list[Fault]) -> None:
        statuses = {run.result()["status"] for run in runs}
        if "diverged" in statuses or any(fault.cause == "memory" for fault in faults):
            self.study.tell(number, self.worst)
        elif faults:
            self.failed[number] = faults[0].message
        else:
            if "pruned" in statuses:
                self.study.tell(number, state=TrialState.PRUNED)
            else:
                self.study.tell(number, self.score(runs))
            self.blame_settings()

    def score(self, runs: list[Run]) -> float:
        metric = self.monitor.metric
        for run in runs:
            require(
                any(metric in row for row in run.history()),
                f"{run.path} ended without a value of monitor.metric={metric}. A search needs "
                "validation to run, and to log that metric",
            )
        scores = [run.result()["metrics"].get(metric, math.nan) for run in runs]
        if any(score is None or math.isnan(score) for score in scores):  # It was never finite.
            return self.worst
        if len(runs) == 1:
            return float(scores[0])
        # This is the mean that the sweep's report shows.
        return Group({}, [read_run(str(run.path)) for run in runs]).metrics[metric][0]

    def blame_settings(self) -> None:
        for number in self.failed:
            self.study.tell(number, self.worst)
        self.failed.clear()

    def stop_if_failing(self) -> None:
        # Trials from before a resume do not count, or the search could never get past them.
        if sum(number >= self.first_new for number in self.failed) >= MOST_FAILURES:
            raise self.stopped(self.failures())

    def finish(self) -> None:
        """Settles the last trials if they failed, since no later trial can show who is to blame."""
        if self.failed and not has_winner(self.study):
            raise self.stopped(self.failures())
        self.blame_settings()

    def failures(self) -> str:
        return f"{len(self.failed)} trials failed in a row. The last: {[*self.failed.values()][-1]}"

    def stopped(self, reason: str) -> Failure:
        return Failure(
            f"{reason}\nThe search has stopped and lost no trial. To go on: {self.resume}"
        )


def has_winner(study: optuna.Study) -> bool:
    trials = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    return any(trial.value is not None and math.isfinite(trial.value) for trial in trials)
