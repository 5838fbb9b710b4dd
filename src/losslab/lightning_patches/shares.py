"""A loader's batches by their numbers, so that each rank loads only its own."""

import copy
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset


def can_share(loader: object, use_distributed_sampler: bool) -> bool:
    """False for a stream, and for data that the user may have divided among the ranks."""
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        return False
    if isinstance(loader.sampler, DistributedSampler):
        return type(loader.sampler) is DistributedSampler
    return use_distributed_sampler


def batch_indices(loader: DataLoader, limit: int) -> list[Any]:
    """The samples of each batch that one process would take."""
    indices: Iterable[Any] = loader.batch_sampler or loader.sampler
    if isinstance(loader.sampler, DistributedSampler):  # which pads its shares with repeats
        indices = range(len(loader.sampler.dataset))  # type: ignore[arg-type]
        limit *= loader.sampler.num_replicas
        if loader.batch_size:
            indices = BatchSampler(indices, loader.batch_size, loader.drop_last)
    return list(islice(indices, limit))


class Chosen:
    """A copy of a loader that reads the batches it is given. Kept, so that its workers can be."""

    def __init__(self, loader: DataLoader) -> None:
        self.original, self.loader = loader, copy.copy(loader)
        self.batches: list[Any] = []
        # A DataLoader refuses to have these set, and a subclass may not be able to be built again.
        vars(self.loader)["batch_sampler" if loader.batch_sampler else "sampler"] = self.batches

    def read(self, batches: list[Any], numbers: list[int]) -> Iterator[tuple[int, Any]]:
        self.batches[:] = [batches[number] for number in numbers]
        return zip(numbers, self.loader, strict=False)


def whole_rounds(batches: list[Any], ranks: int) -> int:
    """How many batches can be dealt out so that all ranks have as many, of one size."""
    is_short = len(batches) > 1 and size_of(batches[-1]) != size_of(batches[0])
    return (len(batches) - is_short) // ranks * ranks


def size_of(batch: Any) -> int:
    return len(batch) if isinstance(batch, list) else 1
