"""Batches from tensors in memory, with one indexing a batch and no work for each sample."""

import multiprocessing
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate, get_worker_info

Batch = tuple[Tensor, Tensor]
START_METHOD = "fork" if "fork" in multiprocessing.get_all_start_methods() else "spawn"


def unchanged(value: Any) -> Any:
    return value


class Samples(Dataset[Batch]):
    """Inputs and targets. `transform` is applied to a whole batch of inputs."""

    names: Any = None  # what `evaluate` calls each sample, such as its file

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
        index = torch.tensor(indices).to(self.y.device, non_blocking=True)
        return self.transform(self.x.index_select(0, index)), self.y.index_select(0, index)

    def __getitem__(self, index: int) -> Batch:
        return Gathered(self.gather([index]))[0]

    def __getitems__(self, indices: list[int]) -> Any:  # DataLoader prefers this
        if type(self).__getitem__ is not Samples.__getitem__:
            return [self[index] for index in indices]
        return Gathered(self.gather(indices))


class Gathered:
    """A batch that `collate` takes whole, and that any other loader can take sample by sample."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return len(self.batch[1])

    def __getitem__(self, index: int) -> Batch:
        return self.batch[0][index], self.batch[1][index]


def collate(samples: Any) -> Any:
    return samples.batch if isinstance(samples, Gathered) else default_collate(samples)


def seed_cpu(seed: int) -> None:
    """Unlike `seed_everything`, it is quick, and leaves the run's own seed on record."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


class SeededBatches(Dataset[Batch]):
    """In a worker, seeds each batch by its indices and the epoch's seed.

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


def can_skip(loader: object) -> bool:
    """Whether it came from `batches`, so that passing over a batch changes no later one."""
    return isinstance(loader, DataLoader) and loader.collate_fn is collate


def batches(
    samples: Samples,
    batch_size: int,
    shuffle: bool = False,
    workers: int = 0,
    drop_last: bool = False,
) -> Any:
    """A real DataLoader, so Lightning shards it and treats it as any other."""
    return DataLoader(
        SeededBatches(samples) if workers else samples,
        batch_size=batch_size,
        shuffle=shuffle,
        drop_last=drop_last,
        collate_fn=collate,
        num_workers=workers,
        # Stated, because under the joblib launcher the default is one that workers crash in.
        multiprocessing_context=START_METHOD if workers else None,
        pin_memory=bool(workers) and torch.cuda.is_initialized(),
    )


class FullBatch:
    """All samples as one batch, some number of times."""

    def __init__(self, x: Tensor, y: Tensor, times: int = 1) -> None:
        self.dataset, self.times = Samples(x, y), times

    def __len__(self) -> int:
        return self.times

    def __iter__(self) -> Iterator[Batch]:
        for _ in range(self.times):  # copies, as a step may change its batch in place
            yield self.dataset.x.clone(), self.dataset.y.clone()


def device_of(data: LightningDataModule) -> torch.device:
    return data.trainer.strategy.root_device if data.trainer else torch.device("cpu")
