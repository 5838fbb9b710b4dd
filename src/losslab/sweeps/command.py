"""Runs a sweep: claims its folder, has Hydra run each job in it, and ends with a report."""

import gc
import logging
import os
import re
import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig

from losslab.compare.records import find_sources
from losslab.compare.report import report
from losslab.config.overrides import parse_overrides
from losslab.config.settings import absolute
from losslab.console import program, resume_command, set_up_logging
from losslab.errors import Failure, Pruned, describe, require
from losslab.process import slurm
from losslab.process.environment import is_rank_zero
from losslab.runs.folder import Run
from losslab.runs.lock import locked
from losslab.sweeps.faults import Fault, fault_of
from losslab.sweeps.folder import Plan, Sweep, label_of
from losslab.sweeps.moved_data import MOVABLE, follow_data
from losslab.sweeps.workers import exit_with_parent
from losslab.training import resume as resume_run
from losslab.training.hydra_main import run_hydra
from losslab.training.train import train
from losslab.verbs import parser_for

log = logging.getLogger(__name__)
CHANGEABLE = ("hydra.sweeper.n_trials", "hydra.sweeper.n_jobs", "hydra/launcher", "hydra.launcher")


def start(config: DictConfig) -> None:
    """`train -m`. `config` is what Hydra composed before `DetectSweep` stopped it."""
    hydra = config.hydra
    sweep = Sweep(Path(hydra.sweep.dir).resolve())
    sources = {source.provider: source.path for source in hydra.runtime.config_sources}
    options = [] if hydra.job.config_name == "train" else [f"--config-name={hydra.job.config_name}"]
    if "command-line" in sources:
        options.append(f"--config-dir={sources['command-line']}")
    settings = [each for each in hydra.overrides.hydra if not each.startswith("hydra.sweep.dir=")]
    plan = Plan(list(hydra.overrides.task), settings, options, hydra.runtime.cwd)
    conf = Path(sources["main"])
    if not is_rank_zero():
        return run_jobs(sweep, plan, conf)

    is_requeued = slurm.is_restarted() and sweep.plan_file.exists() and sweep.plan() == plan
    has_runs = any(Run(each).files() for each in [sweep.path, *sweep.path.glob("*/")])
    advice = f"choose another hydra.sweep.dir, or use `{program()} resume`"
    require(is_requeued or not has_runs, f"{sweep.path} already holds runs: {advice}")
    sweep.path.mkdir(parents=True, exist_ok=True)
    with locked(sweep.path):
        if not is_requeued:
            sweep.study_file.unlink(missing_ok=True)  # A sweep that was refused may have left one.
            sweep.copy_conf(conf)
        sweep.save_plan(plan)
        run_and_report(sweep, plan, conf)


def resume(arguments: list[str]) -> None:
    """`resume SWEEP`. It runs the same jobs again, and each finds in its folder what is left."""
    options = parser_for("resume", takes_overrides=True).parse_args(arguments)
    paths = [each for each in options.overrides if each.partition("=")[0] in MOVABLE]
    places = {key: absolute(str(path)) for key, path in parse_overrides(paths).items()}
    changes = [each for each in options.overrides if each not in paths]
    for each in changes:
        require(
            each.lstrip("+").startswith(CHANGEABLE),
            f"{each}: a sweep's jobs cannot change. It takes {', '.join([*CHANGEABLE, *MOVABLE])}",
        )
    sweep = Sweep(Path(options.run).resolve())
    plan = sweep.plan()
    settings = plan.hydra_overrides
    if any(each.startswith("hydra/launcher=") for each in changes):
        settings = [each for each in settings if not re.match(r"\W*hydra.launcher", each)]
    plan = replace(plan, hydra_overrides=[*settings, *changes], moved_data=plan.moved_data | places)
    # Relative paths in the overrides must mean what they meant when the sweep was started.
    with chdir(plan.directory if Path(plan.directory).is_dir() else Path()):
        sys.path.append(str(Path.cwd()))
        if not is_rank_zero():
            return run_jobs(sweep, plan, sweep.conf)
        with locked(sweep.path):
            follow_data(sweep, places)
            if places:
                sweep.save_plan(replace(sweep.plan(), moved_data=plan.moved_data))
            run_and_report(sweep, plan, sweep.conf)


def run_and_report(sweep: Sweep, plan: Plan, conf: Path) -> None:
    records = []
    try:
        run_jobs(sweep, plan, conf)
    except (KeyboardInterrupt, SystemExit):
        log.info("To go on: %s", resume_command(sweep.path))
        raise
    finally:
        if sources := list(find_sources(sweep.path)):
            records = report(sources, sweep.path)
            if sweep.study_file.exists():
                from losslab.sweeps.search.conclusion import conclude

                conclude(sweep)
    if failed := [each.source for each in records if each.status not in ("finished", "pruned")]:
        raise Failure(f"{len(failed)} of {len(records)} jobs did not finish: {', '.join(failed)}")


def run_jobs(sweep: Sweep, plan: Plan, conf: Path) -> None:
    parent = os.getpid()

    def job(cfg: DictConfig) -> Fault | None:
        return run_job(cfg, sweep, plan, parent)

    folder = QuotedString(str(sweep.path).replace("${", r"\${"), Quote.single).with_quotes()
    ours = [f"hydra.sweep.dir={folder}", "~hydra.callbacks.folder"]  # That removes `DetectSweep`.
    run_hydra(job, ["-m", *plan.options, *plan.overrides, *plan.hydra_overrides, *ours], conf)


def run_job(cfg: DictConfig, sweep: Sweep, plan: Plan, parent: int) -> Fault | None:
    """Trains one job. A failure is logged and left to the report, so that the other jobs go on.

    Its cause is returned as well, because a search stops on some causes.
    """
    set_up_logging()  # A launcher may have started this process.
    hydra = HydraConfig.get()
    if "joblib" in hydra.launcher._target_:
        exit_with_parent(parent)
    if is_rank_zero() and sweep.plan() != plan:
        sweep.save_plan(plan)  # Hydra has accepted the overrides of a resume, so they are kept.
    run, fault = Run(hydra.runtime.output_dir), None
    try:
        # A search launches its best trial once more, with this as the last override.
        if sweep.study_file.exists() and hydra.overrides.task[-1:] == ["test=true"]:
            test_winner(run)
        else:
            arguments = [*plan.options, *hydra.overrides.task]
            train(cfg, arguments, job_label(plan), pruning(sweep), plan.moved_data)
    except Pruned:
        pass
    except Exception as error:
        if not run.result_file.exists():
            raise
        log.error("%s: %s", run.path, describe(error))
        fault = fault_of(error)
    gc.collect()  # A Trainer, its model and its data refer to one another.
    return fault


def test_winner(run: Run) -> None:
    """Adds the test scores to a run that has trained already, unless it has them."""
    status = run.result()["status"]
    if run.config()["test"]:
        if status != "finished":  # An earlier test was cut short.
            resume_run.main([str(run.path)])
    elif status == "finished":
        resume_run.main([str(run.path), "test=true"])
    else:  # It reached trainer.max_time, and resuming it would train it further.
        log.info("%s ran out of time. To test it, use `%s evaluate`", run.path, program())


def job_label(plan: Plan) -> str:
    """The running job's values of the settings that the sweep varies."""
    parse = OverridesParser.create().parse_overrides
    fixed = {each.key_or_group for each in parse(plan.overrides) if not each.is_sweep_override()}
    fixed.add("test")  # A search sets this for all its trials.
    own = parse(list(HydraConfig.get().overrides.task))
    return label_of(
        {each.key_or_group: each.value() for each in own if each.key_or_group not in fixed}
    )


def pruning(sweep: Sweep) -> list[Any]:
    """The callback that may end the running job early, if this is a search with a pruner."""
    hydra = HydraConfig.get()
    if not (sweep.study_file.exists() and hydra.sweeper.pruner):
        return []
    from losslab.sweeps.search.pruning import Pruning
    from losslab.sweeps.search.study import open_study

    if open_study(sweep).user_attrs.get("repeats"):
        return []  # A trial is then several jobs, and only their mean is compared.
    return [Pruning(sweep, hydra.job.num, hydra.sweeper.pruner)]
