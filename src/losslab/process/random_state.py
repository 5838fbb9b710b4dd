"""Seeding, and the state of random number generators as plain data for a checkpoint."""

import random
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from pytorch_lightning import seed_everything

GENERATOR_TYPES = (torch.Generator, random.Random, np.random.RandomState, np.random.Generator)
# The modules `random` and `np.random` have the methods of the generators that they hide.
GLOBAL_GENERATORS = (torch.default_generator, random, np.random)


def seed_all(seed: int) -> None:
    seed_everything(seed, verbose=False)


def get_state(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy().tobytes()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    name, key, *rest = generator.get_state()
    return name, key.tobytes(), *rest


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif generator is random or isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        name, key, *rest = state
        generator.set_state((name, np.frombuffer(key, dtype=np.uint32), *rest))


def generators_of(loaders: Iterable[Any], device: torch.device) -> dict[str, Any]:
    """The global generators and those that a loader, its sampler or its data set holds, by name."""
    found: dict[str, Any] = dict(zip(("torch", "python", "numpy"), GLOBAL_GENERATORS, strict=True))
    if device.type == "cuda":
        found["cuda"] = torch.cuda.default_generators[device.index or 0]

    def search(owner: object, path: str) -> None:
        for name, value in getattr(owner, "__dict__", {}).items():
            if isinstance(value, GENERATOR_TYPES):
                found[f"{path}.{name}"] = value
            elif name in ("dataset", "sampler", "batch_sampler"):
                search(value, f"{path}.{name}")

    for index, loader in enumerate(loaders):
        search(loader, str(index))
    return found
