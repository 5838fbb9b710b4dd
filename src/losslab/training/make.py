"""One config node as an object, by Hydra's `instantiate`, with errors that name the key."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from losslab.config import Config
from losslab.config.arguments import all_parameters, check_arguments
from losslab.errors import UsageError, missing_extra, require
from losslab.lightning_patches.alias import alias_lightning
from losslab.process.speed import freeze_imports


def target_of(section: str, node: Config) -> Callable[..., Any]:
    require(isinstance(node, dict) and "_target_" in node, f"{section}._target_ is missing")
    alias_lightning()
    freeze_imports()
    try:
        return get_object(node["_target_"])
    except (ImportError, ValueError) as error:
        reason = f"cannot import {node['_target_']}: {error.__cause__ or error}"
        raise UsageError(f"{section}._target_: {reason}") from error


def make(section: str, node: Config, kind: type = object, **offered: Any) -> Any:
    """Build a `kind`, with those of `offered` that its constructor takes and the node lacks."""
    target = target_of(section, node)
    check_arguments(section, target, node)
    takes = all_parameters(target)
    # Text and offered values go straight to the constructor. Hydra would take a "${" in the text
    # for an interpolation, and would build an offered config that is meant to stay plain data.
    direct = {k: v for k, v in node.items() if isinstance(v, str) and not k.startswith("_")}
    direct |= {k: v for k, v in offered.items() if k in takes and node.get(k) is None}
    rest = {"_convert_": "all"} | {k: v for k, v in node.items() if k not in direct}
    try:
        factory = partial(instantiate(rest, _partial_=True), **direct)
        built = factory if node.get("_partial_") else factory()
    except ImportError as error:
        raise UsageError(f"{section}: {missing_extra(str(error)) or error}") from error
    except (InstantiationException, MisconfigurationException, TypeError, ValueError) as error:
        # A constructor may set an offered argument of its base class itself, and pass ours on too
        # in `**options`. Try again without ours.
        twice = re.search(r"multiple values for .*'(\w+)'", str(error))
        if twice and offered.pop(twice[1], None) is not None:
            return make(section, node, kind, **offered)
        raise UsageError(f"{blamed(section, node, str(error))}: {error}") from error
    found = "a function, as _partial_ is set" if node.get("_partial_") else type(built).__name__
    require(isinstance(built, kind), f"{section} must be a {kind.__name__}, and is {found}")
    return built


def blamed(section: str, node: Config, message: str) -> str:
    """The settings whose name or value an error's message quotes."""
    quoted = [
        f"{section}.{key}={value}"
        for key, value in node.items()
        if f"'{key}'" in message or (value and re.search(rf" {re.escape(str(value))}", message))
    ]
    return ", ".join(quoted) or section
