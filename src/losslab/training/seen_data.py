"""Gives the data what its run has seen before, so that no score includes it."""

import logging
from dataclasses import replace

import numpy as np
from pytorch_lightning import LightningDataModule

from losslab.config import Config
from losslab.config.settings import DATA_PATHS
from losslab.data.info import DataInfo
from losslab.data.seen import SeenSamples
from losslab.data.splits import SplitData
from losslab.errors import Failure, require
from losslab.runs.folder import Run
from losslab.training.build import build_data

log = logging.getLogger(__name__)
# Runs of format 1 scaled a picture of more than 8 bits by its type's whole range.
FORMAT_1_SCALE = {"levels": "full"}


def build_data_for_run(config: Config, run: Run) -> LightningDataModule:
    """The config's data, which knows what the run, or else its `init_from`, has seen."""
    data, memory = build_data(config), recall(config, run)
    if isinstance(data, SplitData):
        data.seen = memory
    return data


def recall(config: Config, run: Run) -> SeenSamples:
    if run.seen_file.exists() or run.last.exists():
        return seen_by(run, config)
    if config["init_from"]:
        return replace(seen_by(Run.open(config["init_from"]), config), is_own=False)
    return SeenSamples()


def remember(config: Config, run: Run, data: LightningDataModule | None) -> None:
    """Before the first step, and again when a run is resumed."""
    memory = data.seen if isinstance(data, SplitData) else recall(config, run)
    if isinstance(data, SplitData) and data.pool:
        data.check_splits()
        memory = memory.merged(data.pool.seen_by(data.splits))
    run.save_seen(memory)


def seen_by(run: Run, config: Config) -> SeenSamples:
    """A run of format 1 kept none, but its split can be drawn again while its files are there."""
    if memory := run.seen():
        return memory
    saved, empty = run.config(), SeenSamples(fitted=FORMAT_1_SCALE, is_own=True)
    # Its own folder of data may have moved, so the one in use is tried too.
    folder_keys = {"root", "data_dir"} & saved["data"].keys() & config["data"].keys()
    moved = {key: config["data"][key] for key in folder_keys}
    for node in (saved["data"], saved["data"] | moved):
        try:
            data = build_data(saved | {"data": node})
            if not isinstance(data, SplitData):
                return empty
            data.prepare_data()
            if not data.pool:
                return empty
            if data.fingerprint == run.data_info().fingerprint:
                # Format 1 split copies like any other samples, so each gets an id of its own.
                splits = data.draw_splits(replace(data.pool, ids=np.arange(len(data.pool.ids))))
                return data.pool.seen_by(splits).merged(empty)
        except Failure:
            continue
    lost = f"{run.path} has no record of its samples, and its files have changed or gone"
    same_place = saved["data"].get("root") == config["data"].get("root")
    require(not same_place, f"{lost}, so a score on these could include its training data")
    log.warning("%s. Any of them that this data holds too will flatter the score", lost)
    return empty


def check_same_data(run: Run, data: LightningDataModule, info: DataInfo, overrides: Config) -> None:
    saved, current = run.data_info().to_json(), info.to_json()
    if not saved:
        return
    for name in ("classes", "columns", "input_shape"):
        then, now = saved.get(name), current.get(name)
        differ = f"data: the run has the {name} {str(then)[:200]}, and this data {str(now)[:200]}"
        require(then == now, differ)
    # Without a record of the samples, one added file could shift training data into a score.
    if saved.get("fingerprint") != info.fingerprint and not isinstance(data, SplitData):
        key = "data.file=FILE" if "file" in run.config()["data"] else "data.root=DIR"
        require(
            overrides.keys() & {"data", *DATA_PATHS},
            f"the data's files have changed since {run.path} was trained. "
            f"To use them anyway, name them with {key}",
        )
