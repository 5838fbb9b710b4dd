"""A search's result: the best settings as a command, and the score against each setting."""

import logging
import math
import shlex

from optuna.trial import TrialState

from losslab.console import printable, program
from losslab.curves.style import save_figure
from losslab.sweeps.folder import Sweep
from losslab.sweeps.search.chart import Point, search_figure
from losslab.sweeps.search.repeats import as_overrides
from losslab.sweeps.search.scores import has_winner
from losslab.sweeps.search.study import open_study, repair_journal

log = logging.getLogger(__name__)


def conclude(sweep: Sweep) -> None:
    repair_journal(sweep)
    study = open_study(sweep)
    trials = study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED])
    scored = [each for each in trials if each.value is not None and math.isfinite(each.value)]
    if not has_winner(study):
        log.warning("No trial has finished with a %s", study.user_attrs.get("metric", "score"))
        return
    best, metric = study.best_trial, study.user_attrs["metric"]
    points = [
        Point(
            each.params,
            each.value if each in scored else None,
            each.state == TrialState.PRUNED,
            each == best,
        )
        for each in trials
    ]
    logarithmic = {key for key, kind in best.distributions.items() if getattr(kind, "log", False)}
    save_figure(search_figure(points, metric, logarithmic), sweep.search_chart)
    log.info("saved %s", sweep.search_chart)

    fixed = study.user_attrs["fixed"]
    # A user's own search config may set other keys too, so it stays in the command, as one run.
    fixed = (
        [each for each in fixed if each != "search=optuna"]
        if "search=optuna" in fixed
        else [*fixed, "hydra.mode=RUN"]
    )
    chosen = [f"{key}={value}" for key, value in best.params.items()]
    repeats = study.user_attrs.get("repeats", {})
    if "hydra.mode=RUN" in fixed:  # One run can take only one of the repeats.
        chosen += [f"{key}={values[0]}" for key, values in repeats.items()]
    elif repeats:
        chosen += [*as_overrides(repeats), "-m"]
    command = shlex.join([program(), "train", *sweep.plan().options, *fixed, *chosen])
    pruned = sum(point.pruned for point in points)
    winner = f"number {best.number}, with {printable(metric)} {best.value:.4g}"
    print(f"\nBest of {len(trials)} trials, {pruned} of them pruned: {winner}")
    print(printable(command), flush=True)
