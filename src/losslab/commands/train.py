"""`train`: Hydra composes the config, and calls `job` once, or once for each point of a sweep."""

import gc
import logging
import os
import shlex
import sys
from contextlib import suppress
from secrets import token_hex
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from losslab.config.settings import CONF, check, is_rank_zero, plain
from losslab.console import set_up_logging
from losslab.engine.outcome import Outcome, describe
from losslab.engine.sweeps import direction, objective, reported_sweep
from losslab.errors import UsageError, require
from losslab.runs.folder import Run

log = logging.getLogger(__name__)
COMPARED_GROUPS = ("data", "model", "optimizer", "scheduler", "callbacks")  # named in a report
errors: list[Exception] = []  # raised after Hydra returns, or it would print a line of its own


def main(arguments: list[str]) -> None:
    # Cached, so that a sweep's jobs agree on the folder.
    OmegaConf.register_new_resolver("suffix", lambda: token_hex(3), use_cache=True, replace=True)
    OmegaConf.register_new_resolver("experiments", list_experiments, replace=True)
    OmegaConf.register_new_resolver("direction", direction, replace=True)
    with (
        patch.object(sys, "argv", ["losslab", *arguments]),  # Hydra reads it, and knows no verbs
        patch.dict(os.environ, HYDRA_FULL_ERROR="1"),  # or it turns every error into status 1
        reported_sweep(),
    ):
        hydra.main(str(CONF), "train", version_base="1.3")(job)()
        if errors:
            raise errors.pop()


def job(cfg: DictConfig) -> float | None:
    """In a sweep, returns the best epoch's monitored value for a search to optimise."""
    set_up_logging()  # a launcher may have started this process
    run = Run(HydraConfig.get().runtime.output_dir)
    in_sweep = HydraConfig.get().mode == RunMode.MULTIRUN
    try:
        train(cfg, run, in_sweep)
    except Exception as error:
        with suppress(OSError):
            run.path.rmdir()  # only if it is empty, as Hydra made it
        if not in_sweep:
            errors.append(error)
        elif run.result_file.exists():  # the sweep's report will list it
            log.error("%s: %s", run.path, describe(error))
        else:
            raise
    if in_sweep:
        gc.collect()  # a trainer, its model and its data refer to one another
    return objective(run) if in_sweep and is_rank_zero() else None


def train(cfg: DictConfig, run: Run, in_sweep: bool) -> None:
    config, overrides = plain(cfg), list(HydraConfig.get().overrides.task)
    command = shlex.join(["losslab", "train", *(overrides if in_sweep else sys.argv[1:])])
    choices = {group: HydraConfig.get().runtime.choices.get(group) for group in COMPARED_GROUPS}
    # SLURM starts a requeued job afresh, with the same folder and job number.
    job_id = os.environ.get("SLURM_JOB_ID") or os.environ.get("SUBMITIT_LOCAL_JOB_ID")
    restarted = "SLURM_RESTART_COUNT" in os.environ or "SUBMITIT_EXECUTOR" in os.environ
    requeued = restarted and run.result().get("provenance", {}).get("job", "") == job_id

    if not is_rank_zero():
        from losslab.engine.fit import follow

        check(config)
        return follow(config, str(run.path), resume=requeued and run.last.exists())

    taken = f"{run.path} already holds a run: choose another folder, or use `losslab resume`"
    require(requeued or not run.files(), taken)
    with run.locked():
        require(requeued or not run.files(), taken)  # again, now that nobody else can write
        run.save_config(config)
        outcome = Outcome(run, config, command, job=job_id, choices=choices)
        try:
            with outcome.recorded():
                outcome.save("running")
                check(config)
                from losslab.engine import fit  # slow, so as late as possible

                fit.train(config, run, outcome, overrides)
        except UsageError:
            if not in_sweep and not run.last.exists():
                run.discard()  # so that the corrected command can use the same folder
            raise


def list_experiments() -> str:
    """For --help: each experiment with the first comment in its file."""
    lines = []
    for path in sorted((CONF / "experiment").glob("*.yaml")):
        comments = (line for line in path.read_text().splitlines() if line.startswith("# "))
        about = next((line[2:] for line in comments if "@package" not in line), "")
        lines.append(f"  {path.stem:<15}{about}")
    return "\n".join(lines).replace("$", "$$")
