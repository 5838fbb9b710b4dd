"""Tells the data which samples a run's weights have seen, so that no score includes them."""

import logging
import shlex
from dataclasses import replace

import numpy as np
from pytorch_lightning import LightningDataModule

from losslab.config import RunConfig
from losslab.config.overrides import Overrides
from losslab.config.settings import DATA_PATHS
from losslab.data.info import DataInfo
from losslab.data.seen import SeenSamples, is_among
from losslab.data.splits import SplitData
from losslab.errors import Failure, require
from losslab.runs.find import sweep_of
from losslab.runs.folder import Run
from losslab.training.build import build_data

log = logging.getLogger(__name__)
# Runs of format 1 scaled an image of more than 8 bits by the whole range of its type.
FORMAT_1_SCALE = {"levels": "full"}


def build_data_for_run(config: RunConfig, run: Run) -> LightningDataModule:
    """The config's data, knowing the samples that the run, or else its `init_from`, has seen."""
    data, seen = build_data(config), seen_so_far(config, run)
    if isinstance(data, SplitData):
        data.use_seen(seen)
    return data


def seen_so_far(config: RunConfig, run: Run) -> SeenSamples:
    if run.seen_file.exists() or run.last.exists():
        return seen_by(run, config)
    for job in map(Run, run.path.parent.iterdir()) if sweep_of(run) else ():
        # A sweep from before version 0.4 goes on reading and splitting its data as it did.
        if job.seen_file.exists() and not job.packages_file.exists():
            if all(job.config()[key] == config[key] for key in ("data", "init_from")):
                return seen_by(job, config)
    if config["init_from"]:
        return replace(seen_by(Run.open(config["init_from"]), config), is_own=False)
    return SeenSamples()


def save_seen_samples(config: RunConfig, run: Run, data: LightningDataModule | None) -> None:
    """Adds the present splits to the run's record, before the first step and on each resume."""
    seen = data.seen if isinstance(data, SplitData) else seen_so_far(config, run)
    if isinstance(data, SplitData) and data.pool:
        data.check_splits()
        seen = seen.merged(data.pool.seen_by(data.splits))
    run.save_seen(seen)


def seen_by(run: Run, config: RunConfig) -> SeenSamples:
    return run.seen() or redraw_format_1_split(run, config)


def redraw_format_1_split(run: Run, config: RunConfig) -> SeenSamples:
    """What a run of format 1 has seen. It kept no record, so its split is drawn again."""
    saved, nothing = run.config(), SeenSamples(fitted=FORMAT_1_SCALE, is_own=True)
    # Its folder of data may have moved, so the folder that is in use now is tried too.
    folder_keys = {"root", "data_dir"} & saved["data"].keys() & config["data"].keys()
    moved = {key: config["data"][key] for key in folder_keys}
    for node in (saved["data"], saved["data"] | moved):
        try:
            data = build_data(saved | {"data": node})
            if not isinstance(data, SplitData):
                return nothing
            data.prepare_data()
            if not data.pool:
                return nothing
            if data.fingerprint == run.data_info().fingerprint:
                # Format 1 did not keep copies together, so each sample gets an id of its own.
                splits = data.draw_splits(replace(data.pool, ids=np.arange(len(data.pool.ids))))
                return data.pool.seen_by(splits).merged(nothing)
        except Failure:
            continue
    lost = f"{run.path} has no record of its samples, and its files have changed or gone"
    is_same_folder = saved["data"].get("root") == config["data"].get("root")
    require(not is_same_folder, f"{lost}, so a score on these could include its training data")
    log.warning("%s. If this data holds any of them, its scores will be too good", lost)
    return nothing


def check_same_data(
    run: Run, data: LightningDataModule, info: DataInfo, overrides: Overrides
) -> None:
    """Refuses data that the run's weights do not fit, or whose files have changed unannounced."""
    saved, current = run.data_info().to_json(), info.to_json()
    if not saved:
        return
    for name in ("classes", "columns", "input_shape"):
        then, now = saved.get(name), current.get(name)
        differ = f"data: the run has the {name} {str(then)[:200]}, and this data {str(now)[:200]}"
        require(then == now, differ)
    # Without a record of the samples, one added file could shift training data into a score.
    has_changed = info.fingerprint and info.fingerprint != saved.get("fingerprint")
    if has_changed and not isinstance(data, SplitData):
        key = "data.file=FILE" if "file" in run.config()["data"] else "data.root=DIR"
        require(
            overrides.keys() & {"data", *DATA_PATHS},
            f"the data's files have changed since {run.path} was trained. "
            f"To use them anyway, name them with {key}",
        )


def check_same_samples(run: Run, data: LightningDataModule) -> None:
    """Refuses to go on training if samples that the run knows have been edited or relabelled."""
    if isinstance(data, SplitData) and data.pool:
        # Samples may be added, or removed. One that is edited looks like both at once.
        before, present = data.seen.labelled, data.pool.labelled_ids()
        changed = min((~is_among(before, present)).sum(), (~is_among(present, before)).sum())
        require(
            not changed,
            f"{changed:,} of the samples that {run.path} knows have been changed or relabelled. "
            f"To start a new run from its weights: init_from={shlex.quote(str(run.path))}",
        )
