"""Builds one object from its config node by Hydra's `instantiate`, with errors that name the key."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from losslab.config import Node
from losslab.config.arguments import all_parameters, check_arguments
from losslab.errors import UsageError, missing_extra, require
from losslab.lightning_patches.alias import alias_lightning
from losslab.process.speed import freeze_imports


def target_of(section: str, node: Node) -> Callable[..., Any]:
    """Imports the class or function that the node names. `section` is the node's key."""
    require(isinstance(node, dict) and "_target_" in node, f"{section}._target_ is missing")
    alias_lightning()
    freeze_imports()
    try:
        return get_object(node["_target_"])
    except (ImportError, ValueError) as error:
        reason = f"cannot import {node['_target_']}: {error.__cause__ or error}"
        raise UsageError(f"{section}._target_: {reason}") from error


def make(section: str, node: Node, kind: type = object, **offered: Any) -> Any:
    """Builds the node's object, which must be a `kind`.

    An argument in `offered` is passed only if the constructor takes it and the node does not set it.
    """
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
        # A constructor may give its base class an argument itself, and also pass on our offer of
        # the same argument in `**options`. Then try again without that offer.
        twice = re.search(r"multiple values for .*'(\w+)'", str(error))
        if twice and offered.pop(twice[1], None) is not None:
            return make(section, node, kind, **offered)
        raise UsageError(f"{keys_named_in(section, node, str(error))}: {error}") from error
    found = "a function, as _partial_ is set" if node.get("_partial_") else type(built).__name__
    require(isinstance(built, kind), f"{section} must be a {kind.__name__}, and is {found}")
    return built


def keys_named_in(section: str, node: Node, message: str) -> str:
    """The node's settings whose name or value a constructor's error quotes, or else its key."""
    quoted = [
        f"{section}.{key}={value}"
        for key, value in node.items()
        if f"'{key}'" in message or (value and re.search(rf" {re.escape(str(value))}", message))
    ]
    return ", ".join(quoted) or section
