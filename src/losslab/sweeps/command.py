"""Holds a sweep's folder while it runs, and ends it with a report there."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from losslab.compare.records import find_sources
from losslab.compare.report import report
from losslab.console import program, resume_command
from losslab.errors import Failure, require
from losslab.process import slurm
from losslab.process.environment import is_rank_zero
from losslab.runs.folder import Run
from losslab.runs.lock import locked
from losslab.sweeps.folder import Plan, Sweep, label_of

log = logging.getLogger(__name__)


@dataclass
class Command:
    """What `reported_sweep` shares with the callback, which Hydra builds."""

    resumed: bool
    sweep: Sweep | None = None
    cleanup: ExitStack = field(default_factory=ExitStack)


running: list[Command] = []


class OpenFolder(Callback):
    """It leaves the report to `reported_sweep`: Hydra skips `on_multirun_end` when a job raises."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            if is_rank_zero():
                open_folder(config.hydra, running[-1])
        except (Failure, OSError) as error:
            log.error("%s", error)
            raise SystemExit(2) from None  # Hydra turns an Exception into a warning


def open_folder(hydra: DictConfig, command: Command) -> None:
    sweep = Sweep(Path(hydra.sweep.dir).resolve())
    sources = {source.provider: source.path for source in hydra.runtime.config_sources}
    options = []
    if hydra.job.config_name != "train":
        options.append(f"--config-name={hydra.job.config_name}")
    if "command-line" in sources:
        options.append(f"--config-dir={sources['command-line']}")
    settings = [each for each in hydra.overrides.hydra if not each.startswith("hydra.sweep.dir=")]
    plan = Plan(list(hydra.overrides.task), settings, options, hydra.runtime.cwd)

    requeued = slurm.is_restarted() and sweep.plan_file.exists() and sweep.plan() == plan
    taken = any(Run(each).files() for each in [sweep.path, *sweep.path.glob("*/")])
    require(
        command.resumed or requeued or not taken,
        f"{sweep.path} already holds runs: choose another hydra.sweep.dir, or use `{program()} resume`",
    )
    sweep.path.mkdir(parents=True, exist_ok=True)
    command.cleanup.enter_context(locked(sweep.path))
    if not (command.resumed or requeued):  # what a refused sweep has left
        sweep.plan_file.unlink(missing_ok=True)
        sweep.study_file.unlink(missing_ok=True)
    sweep.save(plan, Path(sources["main"]))
    command.sweep = sweep


@contextmanager
def reported_sweep(resumed: bool) -> Iterator[None]:
    running.append(command := Command(resumed))
    records = []
    with command.cleanup:
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            if command.sweep:
                log.info("To go on: %s", resume_command(command.sweep.path))
            raise
        finally:
            running.pop()
            if (sweep := command.sweep) and (sources := list(find_sources(sweep.path))):
                records = report(sources, sweep.path)
                if sweep.study_file.exists():
                    from losslab.sweeps.search.conclusion import conclude

                    conclude(sweep)
    failed = [each.source for each in records if each.status not in ("finished", "pruned")]
    if failed:
        raise Failure(f"{len(failed)} of {len(records)} jobs did not finish: {', '.join(failed)}")


def job_arguments(sweep: Sweep) -> list[str]:
    """Those that would train the running job alone."""
    options = sweep.plan().options if sweep.plan_file.exists() else []  # rank 0 writes it
    return [*options, *HydraConfig.get().overrides.task]


def job_label(sweep: Sweep) -> str:
    """The running job's settings that the sweep varies."""
    parse = OverridesParser.create().parse_overrides
    given = parse(sweep.plan().overrides)
    fixed = {each.key_or_group for each in given if not each.is_sweep_override()}
    own = parse(list(HydraConfig.get().overrides.task))
    return label_of({o.key_or_group: o.value() for o in own if o.key_or_group not in fixed})
