"""Keeps a user's own split from changing under weights that were trained on it.

Our DataModules know each sample by its content (see seen_data.py). A user's does not, so the only
protection is to draw its split exactly as before: from the same seed, and with the same settings.
"""

import re

from pytorch_lightning import LightningDataModule

from losslab.config import RunConfig
from losslab.data.splits import SplitData
from losslab.errors import UsageError
from losslab.runs.folder import Run

SPLIT_KEY = re.compile(
    r"split|seed|random_state|fold(?!er)|holdout|(train|val|test).*(size|share|frac|ratio)"
)


def with_setup_seed(config: RunConfig, run: Run) -> RunConfig:
    """The config with `setup_seed`, if it starts from the weights of a run with another seed.

    The data, the model and the loaders are then made under that earlier seed, so `random_split`
    gives the earlier split. `PrepareFit` switches to the run's own seed when training begins.
    """
    if not config["init_from"] or "setup_seed" in config or run.last.exists():
        return config
    source = Run.open(config["init_from"]).config()
    seed = source.get("setup_seed", source["seed"])
    return config if seed == config["seed"] else config | {"setup_seed": seed}


def check_same_split(saved: RunConfig, config: RunConfig, data: LightningDataModule) -> None:
    """Refuses to change a key that is named after a split. `saved` is the weights' own config."""
    then, now = saved["data"], config["data"]
    is_other_data = any(then.get(key) != now.get(key) for key in ("_target_", "root", "file"))
    if is_other_data or (isinstance(data, SplitData) and data.pool):
        return
    for key in sorted(then.keys() & now.keys()):
        if then[key] != now[key] and SPLIT_KEY.search(key) and "batch" not in key:
            raise UsageError(
                f"data.{key}={now[key]} could score samples that the weights were trained on: "
                f"their run has data.{key}={then[key]}"
            )
