"""Exchanging Python values between ranks, the processes that train one model together."""

import hashlib
from functools import cache
from typing import Any, TypeVar

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from pytorch_lightning import Trainer
from torch import Tensor

T = TypeVar("T")


def from_ranks(trainer: Trainer, value: T) -> list[T]:
    """Every rank's `value`, in the order of the ranks. All ranks must call this together."""
    values = [value] * trainer.world_size
    if trainer.world_size > 1:
        torch.distributed.all_gather_object(values, value, cpu_group())
    return values


def to_rank_zero(trainer: Trainer, value: T) -> list[T]:
    """Like `from_ranks`, for large values. The other ranks get only their own."""
    values = [value] * (trainer.world_size if trainer.is_global_zero else 1)
    if trainer.world_size > 1:
        receiver = values if trainer.is_global_zero else None
        torch.distributed.gather_object(value, receiver, group=cpu_group())
    return values


def from_rank_zero(trainer: Trainer, value: T) -> T:
    values = [value]
    if trainer.world_size > 1:
        torch.distributed.broadcast_object_list(values, src=0, group=cpu_group())
    return values[0]


@cache
def cpu_group() -> Any:
    """A group that sends through the CPUs' memory. NCCL would copy every value onto each GPU."""
    return torch.distributed.new_group(backend="gloo")


def leave_group() -> None:
    """Under NCCL, all ranks must call this together."""
    cpu_group.cache_clear()
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def shard_of(trainer: Trainer) -> tuple[int, int]:
    """The number of the data shard that this rank reads, and how many shards there are.

    These are the rank and the world size, except under tensor parallelism, where several ranks
    work on the same shard.
    """
    sampler = trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
    return sampler["rank"], sampler["num_replicas"]


def from_shards(trainer: Trainer, value: T) -> list[T]:
    """Like `from_ranks`, but with one value for each shard of the data."""
    by_shard: dict[int, T] = {}
    for shard, each in from_ranks(trainer, (shard_of(trainer)[0], value)):
        by_shard.setdefault(shard, each)
    return list(by_shard.values())


def is_same_on_all_shards(trainer: Trainer, batch: object) -> bool:
    """Whether ranks that should read different data have all been given this batch."""

    def digest(values: Tensor) -> str:
        raw = values.cpu().to_dense().flatten().contiguous().view(torch.uint8)
        return hashlib.sha256(raw.numpy().data).hexdigest()

    batches = from_shards(trainer, repr(apply_to_collection(batch, Tensor, digest)))
    return len(batches) > 1 and len(set(batches)) == 1
