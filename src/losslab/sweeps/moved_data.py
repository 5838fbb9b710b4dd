"""Keeps a resumed sweep on the data that it began with, even if that has moved."""

from pathlib import Path

import numpy as np

from losslab.compare.records import find_sources
from losslab.config import RunConfig
from losslab.config.overrides import with_overrides
from losslab.config.settings import DATA_PATHS, flatten
from losslab.errors import require
from losslab.runs.folder import Run
from losslab.sweeps.folder import Sweep

MOVABLE = (*DATA_PATHS, "paths.data")


def follow_data(sweep: Sweep, places: dict[str, str]) -> None:
    """Checks that every job's data is as it was, and then saves any new paths in their configs."""
    runs = [Run(source) for source in find_sources(sweep.path)]
    configs = {run: run.config() for run in runs if run.config_file.exists()}
    for key, path in places.items():
        old = {flatten(config).get(key) for config in configs.values()}
        require(None not in old, f"{key} is not a setting of this sweep's jobs")
        require(len(old) <= 1, f"{key} differs between the jobs, so one path cannot replace it")
        require(Path(path).exists(), f"{key}={path} does not exist")
    moved = {run: with_overrides(config, places) for run, config in configs.items()}
    one_for_each = {repr(moved[run]["data"]): run for run in moved if run.seen_file.exists()}
    for run in one_for_each.values():
        require_same_data(run, moved[run])
    for run in moved if places else ():
        run.save_config(moved[run])


def require_same_data(run: Run, config: RunConfig) -> None:
    from losslab.data.splits import SplitData  # These three import torch.
    from losslab.training.build import describe_data
    from losslab.training.seen_data import build_data_for_run

    saved, data = run.data_info(), build_data_for_run(config, run)
    is_same = describe_data(config, data, saved).fingerprint == saved.fingerprint
    if isinstance(data, SplitData) and data.pool and len(data.seen.labelled):
        # The order counts too, because a new job draws its split from it.
        is_same &= np.array_equal(data.seen.labelled, data.pool.labelled_ids())
    require(
        is_same,
        f"this is not the data that {run.path} was trained on, with the same labels and order. "
        "A sweep's jobs must all have the same data, so start a new sweep for it",
    )
