"""Checks on a composed config, and overrides for a saved one. Nothing here imports torch."""

from pathlib import Path
from typing import Any

Config = dict[str, Any]

# A wheel has conf/ inside the package. A checkout has it at the top, where edits apply at once.
PACKAGE = Path(__file__).parents[1]
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parents[1] / "conf"
