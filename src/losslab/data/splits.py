"""Seeded, stratified splits."""

import torch
from torch import Tensor

from losslab.errors import require


def stratified_order(labels: Tensor, seed: int) -> Tensor:
    """A shuffle in which every stretch holds the classes in their overall proportions."""
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    counts, sorted_labels = labels.bincount(), labels[by_class]
    place = torch.arange(len(labels)) - (counts.cumsum(0) - counts)[sorted_labels]
    return by_class[((place.double() + 0.5) / counts[sorted_labels]).argsort(stable=True)]


def count(key: str, size: float, total: int) -> int:
    """An int is a number of samples, and a float a share of `total`."""
    if isinstance(size, float):
        require(0 <= size <= 1, f"data.{key}={size}: a share must be from 0 to 1")
        return max(round(size * total), size > 0)
    require(0 <= size <= total, f"data.{key}={size}, but there are {total} samples")
    return size


def take_fold(order: Tensor, folds: int, fold: int) -> tuple[Tensor, Tensor]:
    """The other folds, and this one."""
    require(folds <= len(order), f"data.folds={folds}, but there are {len(order)} samples")
    parts = list(order.tensor_split(folds))
    held_out = parts.pop(fold)
    return torch.cat(parts), held_out
