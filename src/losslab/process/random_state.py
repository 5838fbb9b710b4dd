"""Seeding, and the state of random number generators as plain data for a checkpoint."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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
    """The state of a generator. A `torch.device` stands for that device's global generator."""
    if isinstance(generator, torch.device):
        return torch.get_device_module(generator).get_rng_state(generator).numpy().tobytes()
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy().tobytes()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    name, key, *rest = generator.get_state()
    return name, key.tobytes(), *rest


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.device):
        torch.get_device_module(generator).set_rng_state(byte_tensor(state), generator)
    elif isinstance(generator, torch.Generator):
        generator.set_state(byte_tensor(state))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif generator is random or isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        name, key, *rest = state
        generator.set_state((name, np.frombuffer(key, dtype=np.uint32), *rest))


def byte_tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def generators_of(loaders: Iterable[Any], device: torch.device) -> dict[str, Any]:
    """The global generators and those that a loader, its sampler or its data set holds, by name."""
    found: dict[str, Any] = dict(zip(("torch", "python", "numpy"), GLOBAL_GENERATORS, strict=True))
    if hasattr(getattr(torch, device.type, None), "get_rng_state"):  # `torch.cpu` has none.
        found[device.type] = device

    def search(owner: object, path: str) -> None:
        for name, value in getattr(owner, "__dict__", {}).items():
            if isinstance(value, GENERATOR_TYPES):
                found[f"{path}.{name}"] = value
            elif name in ("dataset", "sampler", "batch_sampler"):
                search(value, f"{path}.{name}")

    for index, loader in enumerate(loaders):
        search(loader, str(index))
    return found


@contextmanager
def isolate_rng(device: torch.device) -> Iterator[None]:
    """Restores the global generators after the block. Lightning's `isolate_rng` leaves out MPS."""
    states = [(each, get_state(each)) for each in generators_of([], device).values()]
    try:
        yield
    finally:
        for generator, state in states:
            set_state(generator, state)
