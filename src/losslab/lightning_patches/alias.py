"""Makes `import lightning` give the classes of `pytorch_lightning`.

The two packages are separate copies of the same code, and the Trainer of one refuses the modules
and callbacks of the other.
"""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

ALIASES = {"lightning.pytorch": "pytorch_lightning", "lightning.fabric": "lightning_fabric"}


def real_name(name: str) -> str | None:
    package = ".".join(name.split(".")[:2])
    return ALIASES[package] + name.removeprefix(package) if package in ALIASES else None


class Alias(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        real = real_name(name)
        return ModuleSpec(name, self, origin=real) if real and find_spec(real) else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(str(real_name(module.__name__)))


def alias_lightning() -> None:
    """Installs the alias. Call it before the user's code is imported."""
    if "lightning" not in sys.modules and not any(type(each) is Alias for each in sys.meta_path):
        sys.meta_path.insert(0, Alias())
