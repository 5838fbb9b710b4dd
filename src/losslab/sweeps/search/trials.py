"""Asks the study for settings, has Hydra's launcher run them, and tells the study how they did."""

import math

import optuna
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.plugins.sweeper import Sweeper
from omegaconf import DictConfig
from optuna.trial import TrialState

from losslab.curves.history import Monitor
from losslab.curves.names import STAGES, words
from losslab.errors import IgnoredOverride, UsageError, require
from losslab.process.environment import is_one_of_several
from losslab.runs.folder import Run
from losslab.sweeps.folder import Sweep
from losslab.sweeps.search.space import Suggest, suggester
from losslab.sweeps.search.study import build, open_study, reopen_trial

NOT_VALIDATION = {"test", *STAGES["train"]}


def search(sweeper: Sweeper, arguments: list[str]) -> None:
    assert sweeper.config and sweeper.launcher and sweeper.hydra_context
    settings, monitor = sweeper.config.hydra.sweeper, Monitor(**sweeper.config.monitor)
    check_settings(settings, monitor)
    parser = OverridesParser.create(sweeper.hydra_context.config_loader)
    lines = [f"{key}={value}" for key, value in (settings.params or {}).items()]
    # The command line's overrides come last, and so replace those of the search's file.
    overrides = {each.key_or_group: each for each in parser.parse_overrides([*lines, *arguments])}
    swept = [each for each in overrides.values() if each.is_sweep_override()]
    fixed = [str(each.input_line) for each in overrides.values() if each not in swept]
    space = {each.get_key_element(): suggester(each) for each in swept}
    require(space, "nothing is left to search: give a key a list or an interval(low, high)")

    study = open_study(Sweep(sweeper.config.hydra.sweep.dir), direction=f"{monitor.mode}imize")
    study.set_user_attr("fixed", fixed)
    study.set_user_attr("metric", monitor.metric)
    while numbers := next_trials(study, settings):
        trials = [ask(study, number, space, settings.sampler) for number in numbers]
        jobs = [[*fixed, *(f"{key}={trial.params[key]}" for key in space)] for trial in trials]
        sweeper.validate_batch_is_legal(jobs)
        for trial, job in zip(trials, sweeper.launcher.launch(jobs, numbers[0]), strict=True):
            # Reading the value raises any error that ends the whole sweep.
            if isinstance(job.return_value, IgnoredOverride):
                raise UsageError(
                    f"{job.return_value}. Take that key out of the search's file. To search only "
                    "the command line's keys, add hydra.sweeper.params=null"
                )
            assert job.hydra_cfg
            tell(study, trial, Run(job.hydra_cfg.hydra.runtime.output_dir), monitor)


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


def next_trials(study: optuna.Study, settings: DictConfig) -> list[int]:
    """The numbers of the trials to run next. Those that were interrupted come first."""
    trials = study.get_trials(deepcopy=False)
    unfinished = [trial.number for trial in trials if trial.state == TrialState.RUNNING]
    return unfinished or list(range(len(trials), settings.n_trials)[: settings.n_jobs])


def ask(
    study: optuna.Study, number: int, space: dict[str, Suggest], sampler: DictConfig
) -> optuna.Trial:
    # Each trial has its own seed. With one for the study, a resume would repeat the first trials.
    seed = {} if sampler.get("seed") is None else {"seed": hash((sampler.seed, number)) % 2**32}
    study.sampler = build("sampler", sampler, **seed)
    is_new = number == len(study.get_trials(deepcopy=False))
    trial = study.ask() if is_new else reopen_trial(study, number)
    for suggest in space.values():
        suggest(trial)  # A trial that has a value already keeps it.
    return trial


def tell(study: optuna.Study, trial: optuna.Trial, run: Run, monitor: Monitor) -> None:
    """Gives the study a trial's score. A failure scores the worst, so the sampler avoids it."""
    result = run.result()
    score = result["metrics"].get(monitor.metric)
    if result["status"] == "pruned":
        study.tell(trial, state=TrialState.PRUNED)
    elif score is None or result["status"] not in ("finished", "interrupted"):
        study.tell(trial, math.inf if monitor.mode == "min" else -math.inf)
    else:
        study.tell(trial, score)
