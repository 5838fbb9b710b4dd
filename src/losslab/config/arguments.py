"""Checks a config's values against the annotations of the constructor that will get them."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from losslab.config import Node
from losslab.errors import require


def check_arguments(section: str, target: Callable[..., Any], arguments: Node) -> None:
    """Refuses, by its key, an argument that the target lacks or whose type is wrong."""
    parameters = all_parameters(target)
    takes_any = takes_any_keyword(parameters_of(target))
    for name, value in arguments.items():
        if name not in parameters:
            known = takes_any or name.startswith("_")
            require(known, f"{section}.{name}: {target.__name__} has no such setting")
        elif value is not parameters[name].default:
            check_type(f"{section}.{name}", value, parameters[name].annotation)


def parameters_of(target: Callable[..., Any]) -> dict[str, Parameter]:
    try:
        return dict(inspect.signature(target, eval_str=True).parameters)
    except (
        AttributeError,
        NameError,
        TypeError,
    ):  # An annotation names a type that is not imported.
        return dict(inspect.signature(target).parameters)


def all_parameters(target: Callable[..., Any]) -> dict[str, Parameter]:
    """The target's parameters, and those of the base classes to which it passes `**options`."""
    parameters: dict[str, Parameter] = {}
    for each in target.__mro__[:-1] if isinstance(target, type) else [target]:
        own = parameters_of(each)
        parameters = own | parameters
        if not takes_any_keyword(own):
            break
    return parameters


def takes_any_keyword(parameters: dict[str, Parameter]) -> bool:
    return any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())


def check_type(key: str, value: object, hint: Any) -> None:
    name = hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")
    require(conforms(value, hint), f"{key} must be {name[:200]}, not {value!r}")


def conforms(value: object, hint: Any, alone: bool = True) -> bool:
    """Whether a value from the config fits a type annotation.

    A type that YAML cannot express, such as `Callback`, accepts any value when it stands `alone`.
    In a union it accepts only a mapping or a list, from which Hydra may build the object.
    Otherwise `int | Callback` would let any text through.
    """
    kind, arguments = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return any(conforms(value, option, alone=False) for option in arguments)
    if kind is Literal:
        return value in arguments
    if kind is float:
        return type(value) in (int, float)
    if kind in (bool, int, str, NoneType):
        return type(value) is kind
    if kind in (Path, os.PathLike):
        return isinstance(value, str)
    if kind in (list, Sequence):
        item = arguments[0] if arguments else Any
        return isinstance(value, list) and all(conforms(each, item) for each in value)
    return alone or kind is Any or callable(value) or isinstance(value, Mapping | list)
