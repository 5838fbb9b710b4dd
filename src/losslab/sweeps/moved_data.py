"""Points a sweep's jobs to the new place of data that has moved."""

from losslab.compare.records import find_sources
from losslab.config import RunConfig
from losslab.config.overrides import with_overrides
from losslab.config.settings import DATA_PATHS, flatten
from losslab.errors import require
from losslab.runs.folder import Run
from losslab.sweeps.folder import Sweep

MOVABLE = (*DATA_PATHS, "paths.data")


def follow_data(sweep: Sweep, places: dict[str, str]) -> None:
    """Saves the new paths in each job's config, once the data of every job has been checked."""
    runs = [Run(source) for source in find_sources(sweep.path)]
    configs = {run: run.config() for run in runs if run.config_file.exists()}
    for key in places:
        old = {flatten(config).get(key) for config in configs.values()}
        require(None not in old, f"{key} is not a setting of this sweep's jobs")
        require(len(old) <= 1, f"{key} differs between the jobs, so one path cannot replace it")
    moved = {run: with_overrides(config, places) for run, config in configs.items()}
    for run, config in moved.items():
        if run.data_file.exists():
            require_same_data(run, config)
    for run, config in moved.items():
        run.save_config(config)


def require_same_data(run: Run, config: RunConfig) -> None:
    from losslab.training.build import describe_data  # These two import torch.
    from losslab.training.seen_data import build_data_for_run, check_same_data

    saved, data = run.data_info(), build_data_for_run(config, run)
    found = describe_data(config, data, saved)
    require(
        found.fingerprint == saved.fingerprint,
        f"this is not the data that {run.path} was trained on. A sweep's jobs must all have the "
        "same data, so start a new sweep for it",
    )
    check_same_data(run, data, found, {})
