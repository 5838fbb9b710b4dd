"""Fast loaders for tensors in memory.

A plain DataLoader fetches each sample and then stacks them. These index the tensors once per batch.
"""

import random
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate, get_worker_info

Batch = tuple[Tensor, Tensor]
START_METHOD = "fork" if sys.platform == "linux" else "spawn"  # Forking is unsafe on macOS.


def unchanged(value: Any) -> Any:
    return value


# MPS reads the source of a non-blocking copy later, even if it has been freed by then. So sources
# are kept here until an occasional blocking copy, which waits for all the earlier ones.
pending_sources: list[Tensor] = []
MAX_PENDING = 100


def send(source: Tensor, device: torch.device) -> Tensor:
    """Copies a small CPU tensor to the device, without waiting for the device's queued work."""
    if device.type in ("cpu", "cuda"):  # CUDA has read the source when `to` returns.
        return source.to(device, non_blocking=True)
    if len(pending_sources) < MAX_PENDING:
        pending_sources.append(source)
        return source.to(device, non_blocking=True)
    sent = source.to(device)
    pending_sources.clear()
    return sent


class Samples(Dataset[Batch]):
    """A data set of inputs `x` and targets `y`. `transform` gets a whole batch of inputs."""

    names: Any = None  # How `evaluate` refers to each sample, such as by its file.

    def __init__(
        self,
        x: Any,
        y: Tensor,
        transform: Callable[[Tensor], Tensor] = unchanged,
        names: Any = None,
    ):
        self.x, self.y, self.transform, self.names = x, y, transform, names

    def __len__(self) -> int:
        return len(self.y)

    def gather(self, indices: list[int]) -> Batch:
        index = send(torch.tensor(indices), self.y.device)
        return self.transform(self.x.index_select(0, index)), self.y.index_select(0, index)

    def __getitem__(self, index: int) -> Batch:
        return Gathered(self.gather([index]))[0]

    def __getitems__(self, indices: list[int]) -> Any:
        """A whole batch. DataLoader calls this in place of `__getitem__`."""
        if type(self).__getitem__ is not Samples.__getitem__:  # A subclass has its own.
            return [self[index] for index in indices]
        return Gathered(self.gather(indices))


class Gathered:
    """A finished batch. Our `collate` passes it on, and any other sees a list of samples."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return len(self.batch[1])

    def __getitem__(self, index: int) -> Batch:
        return self.batch[0][index], self.batch[1][index]


def collate(samples: Any) -> Any:
    return samples.batch if isinstance(samples, Gathered) else default_collate(samples)


def seed_cpu(seed: int) -> None:
    """Seeds the CPU's generators. Unlike `seed_everything`, it sets no environment variable."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


class SeededBatches(Dataset[Batch]):
    """A data set that, in a loader worker, seeds each batch from its indices and the epoch's seed.

    A batch's random numbers then do not depend on which batches that worker loaded before it.
    """

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Batch:
        return self.dataset[index]

    def __getitems__(self, indices: list[int]) -> Any:
        if worker := get_worker_info():
            seed_cpu(hash((worker.seed - worker.id, *indices)) % 2**32)
        if isinstance(self.dataset, Samples):
            return self.dataset.__getitems__(indices)
        return [self.dataset[index] for index in indices]


def dataset_of(loader: object) -> object:
    return loader.dataset if isinstance(loader, DataLoader | FullBatch) else None


def samples_of(loader: object) -> Samples | None:
    dataset = dataset_of(loader)
    dataset = dataset.dataset if isinstance(dataset, SeededBatches) else dataset
    return dataset if isinstance(dataset, Samples) else None


def is_our_loader(loader: object) -> TypeGuard[DataLoader]:
    """Whether `batches` made it. Then no batch depends on which batches were loaded before."""
    return isinstance(loader, DataLoader) and loader.collate_fn is collate


def with_batches(loader: DataLoader, indices: list[list[int]]) -> DataLoader:
    """A copy of one of our loaders that yields the samples at `indices`, one list to a batch."""
    return DataLoader(
        loader.dataset,
        batch_sampler=indices,
        collate_fn=collate,
        num_workers=loader.num_workers,
        multiprocessing_context=loader.multiprocessing_context,
        pin_memory=loader.pin_memory,
    )


def batches(
    samples: Samples,
    batch_size: int,
    shuffle: bool = False,
    workers: int = 0,
    drop_last: bool = False,
) -> Any:
    """A DataLoader over `samples`. Lightning shards it, and treats it like any other."""
    return DataLoader(
        SeededBatches(samples) if workers else samples,
        batch_size=batch_size,
        shuffle=shuffle,
        drop_last=drop_last,
        collate_fn=collate,
        num_workers=workers,
        # The joblib launcher changes the default start method to one in which workers crash.
        multiprocessing_context=START_METHOD if workers else None,
        pin_memory=bool(workers) and torch.cuda.is_initialized(),
    )


class FullBatch:
    """A loader that yields all samples as one batch, `times` times in each epoch."""

    def __init__(self, x: Tensor, y: Tensor, times: int = 1) -> None:
        self.dataset, self.times = Samples(x, y), times

    def __len__(self) -> int:
        return self.times

    def __iter__(self) -> Iterator[Batch]:
        for _ in range(self.times):  # A step may change its batch in place, so it gets copies.
            yield self.dataset.x.clone(), self.dataset.y.clone()


def device_of(data: LightningDataModule) -> torch.device:
    """The device that the data's Trainer uses, or the CPU if it has no Trainer."""
    return data.trainer.strategy.root_device if data.trainer else torch.device("cpu")
