"""What several processes tell one another. With one process, each function is trivial."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from pytorch_lightning import Trainer
from torch import Tensor


def from_ranks(value: Any) -> list[Any]:
    if not torch.distributed.is_initialized():
        return [value]
    values = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def replica_of(trainer: Trainer) -> tuple[int, int]:
    """Which share of the data this rank gets, and how many shares there are.

    Under tensor parallelism, several ranks work on each share.
    """
    shares = trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
    return shares["rank"], shares["num_replicas"]


def from_replicas(trainer: Trainer, value: Any) -> list[Any]:
    """One value for each share of the data."""
    return list(dict(from_ranks((replica_of(trainer)[0], value))).values())


def is_repeated(trainer: Trainer, batch: Any) -> bool:
    """Whether ranks that should have different data all have this batch."""

    def digest(values: Tensor) -> str:
        raw = values.cpu().to_dense().flatten().contiguous().view(torch.uint8)
        return hashlib.sha256(raw.numpy().data).hexdigest()

    batches = from_replicas(trainer, repr(apply_to_collection(batch, Tensor, digest)))
    return len(batches) > 1 and len(set(batches)) == 1


@contextmanager
def as_only_rank(trainer: Trainer) -> Iterator[None]:
    """For a hook that has all the outputs already, and would count them again by gathering."""
    strategy = vars(trainer.strategy)
    strategy["all_gather"] = lambda tensor, *_, **__: tensor[None]
    strategy["reduce"] = lambda tensor, *_, **__: tensor
    try:
        yield
    finally:
        del strategy["all_gather"], strategy["reduce"]
