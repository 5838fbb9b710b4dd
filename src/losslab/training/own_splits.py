"""For data that does not say which sample is which: would a score include training samples?"""

import re
import time
from contextlib import suppress
from typing import Any

from pytorch_lightning import LightningDataModule
from pytorch_lightning.utilities import CombinedLoader
from pytorch_lightning.utilities.seed import isolate_rng

from losslab.check.batch_contents import largest_tensor, row_ids
from losslab.config import Config
from losslab.data.splits import SplitData
from losslab.errors import UsageError, require
from losslab.process.random_state import seed_all
from losslab.training.build import build_data

SPLIT_KEY = re.compile(
    r"split|seed|random_state|fold|holdout|(train|val|test).*(size|share|frac|ratio)"
)
HARMLESS_KEYS = {"batch_size", "num_workers", "pin_memory", "data_dir"}
SECONDS = 3  # for reading each loader
MORE_BY_CHANCE = 0.02  # of a test set, over the copies that the run's own had


def check_same_split(saved: Config, config: Config, data: LightningDataModule) -> None:
    """`saved` is the config that the weights were trained with."""
    if isinstance(data, SplitData) and data.pool:
        return  # its splits already leave out what the run has seen
    then, now = saved["data"], config["data"]
    changed = [key for key in now if key not in HARMLESS_KEYS and then.get(key) != now[key]]
    if all(then.get(key) == now.get(key) for key in ("_target_", "root", "file")):
        for key in filter(SPLIT_KEY.search, then.keys() & changed):
            raise UsageError(
                f"data.{key}={now[key]} could score samples that the weights were trained on: "
                f"their run has data.{key}={then[key]}"
            )
    differences = [f"data.{key}" for key in changed]
    if saved["seed"] != config["seed"]:
        differences.append("seed")
    if differences:
        with isolate_rng():
            before, after = samples_by_split(saved), samples_by_split(config)
        trained = before.get("train", set())
        for split in after.keys() & before.keys() - {"train"}:
            share_then = len(before[split] & trained) / len(before[split])
            share_now = len(after[split] & trained) / len(after[split])
            require(
                share_now <= share_then + MORE_BY_CHANCE,
                f"with another {', '.join(differences)}, the weights were trained on "
                f"{share_now:.0%} of the {split} samples",
            )


def samples_by_split(config: Config) -> dict[str, set[int]]:
    found = {}
    # The data may be gone, lack a loader or need a Trainer. Nothing can be compared then.
    with suppress(Exception):
        data = build_data(config)
        seed_all(config["seed"])
        data.prepare_data()
        data.setup("fit")
        found["train"] = ids_in(data.train_dataloader())
        with suppress(Exception):
            found["val"] = ids_in(data.val_dataloader())
        seed_all(config["seed"])
        data.setup("test")
        found["test"] = ids_in(data.test_dataloader())
    return {split: ids for split, ids in found.items() if ids}


def ids_in(loaders: Any) -> set[int]:
    ids, deadline = set(), time.monotonic() + SECONDS
    for batch in CombinedLoader(loaders).flattened[0]:
        ids.update(row_ids(largest_tensor(batch)))
        if time.monotonic() > deadline:
            break
    return ids
