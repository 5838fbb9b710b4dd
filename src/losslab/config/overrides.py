"""KEY=VALUE overrides for the saved config of a run, as `resume` and `evaluate` take them."""

import copy
import os
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser

from losslab.config import CONF, Node, RunConfig
from losslab.config.settings import DATA_PATHS, absolute, check_config, resolve
from losslab.errors import require

Overrides = dict[str, Any]  # Dotted key -> value.
KEPT_ON_SWAP = ("size", "channels", "crop", "target")  # The run's weights depend on these.


def parse_overrides(arguments: list[str]) -> Overrides:
    overrides = OverridesParser.create().parse_overrides(arguments)
    for override in overrides:
        is_simple = not (override.is_sweep_override() or override.is_delete())
        require(is_simple, f"{override.input_line}: a saved run takes only KEY=VALUE")
    return {override.key_or_group: override.value() for override in overrides}


def with_overrides(saved: RunConfig, overrides: Overrides) -> RunConfig:
    """A checked copy of `saved` with the overrides. `data=NAME` swaps in a file of conf/data/."""
    config, old_folder = copy.deepcopy(saved), saved["paths"]["data"]
    if "data" in overrides:
        config["data"] = swapped_data(saved["data"], overrides["data"], old_folder)
    for key, value in overrides.items():
        if key != "data":
            *sections, name = key.split(".")
            node: Any = config
            for section in sections:
                node = node[section]
            node[name] = absolute(str(value)) if key in ("paths.data", *DATA_PATHS) else value

    # A run that was copied to another machine looks for its data where a new run would.
    if "paths.data" not in overrides and not Path(old_folder).exists():
        here = absolute(os.environ.get("LOSSLAB_DATA", "data"))
        if Path(here).exists():
            config["paths"]["data"] = here
    for name, value in config["data"].items():
        is_inside = isinstance(value, str) and Path(value).is_relative_to(old_folder)
        if is_inside and f"data.{name}" not in overrides:
            config["data"][name] = config["paths"]["data"] + value.removeprefix(old_folder)
    check_config(config)
    return config


def swapped_data(old: Node, name: str, data_folder: str) -> Node:
    with initialize_config_dir(str(CONF), version_base="1.3"):
        composed = compose(f"data/{name}", [f"+paths.data='{data_folder}'"])
    new = resolve(composed)["data"]
    return new | {key: old[key] for key in KEPT_ON_SWAP if key in old and key in new}
