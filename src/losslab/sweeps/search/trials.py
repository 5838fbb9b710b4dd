"""Asks the study for settings, has Hydra's launcher run them, and tells the study how they did."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import optuna
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.plugins.sweeper import Sweeper
from omegaconf import DictConfig
from optuna.trial import FrozenTrial, TrialState

from losslab.compare.summary import REPEAT_KEYS
from losslab.console import resume_command
from losslab.curves.history import Monitor
from losslab.curves.names import STAGES, words
from losslab.errors import Failure, require
from losslab.process.environment import is_one_of_several
from losslab.runs.folder import Run
from losslab.sweeps.faults import Fault
from losslab.sweeps.folder import Sweep
from losslab.sweeps.search.repeats import as_overrides, repeats_of
from losslab.sweeps.search.sampling import Sampling
from losslab.sweeps.search.scores import Scores, has_winner
from losslab.sweeps.search.space import suggester
from losslab.sweeps.search.study import build, open_study, repair_journal

log = logging.getLogger(__name__)
NOT_VALIDATION = {"test", *STAGES["train"]}


@dataclass
class Jobs:
    """Runs trials as Hydra's jobs. With 3 repeats, trial 0 is jobs 0 to 2, trial 1 is 3 to 5."""

    sweeper: Sweeper
    fixed: list[str]
    searched: list[str]
    repeats: dict[str, list[str]]

    def launch(
        self, trials: Sequence[optuna.Trial | FrozenTrial], extra: list[str]
    ) -> list[tuple[list[Run], list[Fault]]]:
        """The runs and the faults of each trial. The trials' numbers must be consecutive."""
        assert self.sweeper.launcher
        lists = [[f"{key}={value}" for value in values] for key, values in self.repeats.items()]
        repeats = list(product(*lists))
        jobs = [
            [*self.fixed, *(f"{key}={trial.params[key]}" for key in self.searched), *repeat, *extra]
            for trial in trials
            for repeat in repeats
        ]
        self.sweeper.validate_batch_is_legal(jobs)
        results: list[tuple[list[Run], list[Fault]]] = [([], []) for _ in trials]
        first = trials[0].number * len(repeats)
        for index, job in enumerate(self.sweeper.launcher.launch(jobs, first)):
            runs, faults = results[index // len(repeats)]
            if job.return_value:  # Reading the value raises any error that ends the whole sweep.
                faults.append(job.return_value)
            assert job.hydra_cfg
            runs.append(Run(job.hydra_cfg.hydra.runtime.output_dir))
        return results


def search(sweeper: Sweeper, arguments: list[str]) -> None:
    assert sweeper.config and sweeper.hydra_context
    settings, monitor = sweeper.config.hydra.sweeper, Monitor(**sweeper.config.monitor)
    check_settings(settings, monitor)
    sweep = Sweep(sweeper.config.hydra.sweep.dir)
    repair_journal(sweep)
    study = open_study(sweep, direction=f"{monitor.mode}imize")
    # A study from version 0.3 goes on as it began, so that its trials stay comparable.
    is_old = bool(study.get_trials(deepcopy=False)) and "repeats" not in study.user_attrs

    parser = OverridesParser.create(sweeper.hydra_context.config_loader)
    lines = [f"{key}={value}" for key, value in (settings.params or {}).items()]
    # The command line's overrides come last, and so replace those of the search's file.
    overrides = {each.key_or_group: each for each in parser.parse_overrides([*lines, *arguments])}
    swept = [each for each in overrides.values() if each.is_sweep_override()]
    fixed = [str(each.input_line) for each in overrides.values() if each not in swept]
    repeats = {} if is_old else repeats_of(overrides, sweeper.config)
    space = {e.get_key_element(): suggester(e) for e in swept if e.get_key_element() not in repeats}
    require(space, "nothing is left to search: give a key a list or an interval(low, high)")
    sampling = Sampling(settings.sampler, space)
    if repeats:
        log.info("Each trial scores its mean over %s, unpruned", " ".join(as_overrides(repeats)))
    for key in space.keys() & REPEAT_KEYS:
        log.warning("This search began by choosing %s, which flatters it. Start a new one", key)

    study.set_user_attr("fixed", fixed)
    study.set_user_attr("metric", monitor.metric)
    if not is_old:
        study.set_user_attr("repeats", repeats)
    jobs = Jobs(sweeper, fixed, list(space), repeats)
    scores = Scores(study, monitor, resume_command(sweep.path))
    n_trials = sampling.limit(settings.n_trials)
    while numbers := next_trials(study, n_trials, settings.n_jobs, set(scores.failed)):
        trials = [sampling.ask(study, number) for number in numbers]
        results = jobs.launch(trials, [] if is_old else ["test=false"])
        scores.stop_on([fault for _, faults in results for fault in faults])
        for number, (runs, faults) in zip(numbers, results, strict=True):
            scores.record(number, runs, faults)
        scores.stop_if_failing()
    scores.finish()
    if sweeper.config.test and not is_old and has_winner(study):
        log.info("Testing the best trial, number %d", study.best_trial.number)
        [(_, faults)] = jobs.launch([study.best_trial], ["test=true"])
        if faults:
            raise Failure(f"the best trial could not be tested: {faults[0].message}")


def check_settings(settings: DictConfig, monitor: Monitor) -> None:
    require(
        words(monitor.metric).isdisjoint(NOT_VALIDATION),
        f"monitor.metric={monitor.metric}: a search is judged on validation only",
    )
    require(
        settings.direction in (None, f"{monitor.mode}imize"),
        "hydra.sweeper.direction follows the monitor: set monitor.metric and monitor.mode",
    )
    require(
        min(settings.n_trials, settings.n_jobs) >= 1,
        "hydra.sweeper.n_trials and n_jobs must be 1 or more",
    )
    require(
        not is_one_of_several(),
        "a search starts its own ranks: run it as one task, without torchrun",
    )
    if settings.pruner:
        build("pruner", settings.pruner)


def next_trials(study: optuna.Study, n_trials: int, n_jobs: int, failed: set[int]) -> list[int]:
    """The numbers of the trials to run next. Those that were interrupted come first."""
    trials = study.get_trials(deepcopy=False)
    running = [trial.number for trial in trials if trial.state == TrialState.RUNNING]
    waiting = [each for each in running if each not in failed] or range(len(trials), n_trials)
    # A launcher numbers its jobs consecutively, so a batch ends at the first gap.
    return [each for index, each in enumerate(waiting[:n_jobs]) if each == waiting[0] + index]
