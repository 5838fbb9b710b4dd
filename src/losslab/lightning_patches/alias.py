"""Makes `import lightning` give the classes of `pytorch_lightning`.

The two packages are separate copies of one code, and neither's Trainer takes the other's modules.
"""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

TWINS = {"lightning.pytorch": "pytorch_lightning", "lightning.fabric": "lightning_fabric"}


def twin_of(name: str) -> str | None:
    package = ".".join(name.split(".")[:2])
    return TWINS[package] + name.removeprefix(package) if package in TWINS else None


class Alias(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        twin = twin_of(name)
        return ModuleSpec(name, self, origin=twin) if twin and find_spec(twin) else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(str(twin_of(module.__name__)))


def alias_lightning() -> None:
    """Must come before the user's code is imported."""
    if "lightning" not in sys.modules and not any(type(each) is Alias for each in sys.meta_path):
        sys.meta_path.insert(0, Alias())
