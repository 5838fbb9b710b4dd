"""Seeded, stratified splits, in which no sample is scored after it has been trained on."""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from losslab.data.memory import NEW, TESTED, TRAINED, VALIDATED, Memory
from losslab.errors import UsageError, require

log = logging.getLogger(__name__)
Splits = dict[str, np.ndarray]  # train, val and test -> indices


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


@dataclass
class Pool:
    """All samples of a data set."""

    labels: np.ndarray  # the class, or any small number to stratify by
    ids: np.ndarray  # by content
    given: Splits = field(default_factory=dict)  # where the user has split them
    groups: np.ndarray | None = None  # as ids: the samples of one stay on one side
    classes: list[str] | None = None

    @cached_property
    def units(self) -> np.ndarray:
        """What cannot be split, numbered: a group, or else a sample with its copies."""
        return np.unique(self.ids if self.groups is None else self.groups, return_inverse=True)[1]

    def shuffled(self, indices: np.ndarray, seed: int) -> np.ndarray:
        if not len(indices):
            return indices
        firsts = indices[np.sort(np.unique(self.units[indices], return_index=True)[1])]
        firsts = firsts[stratified_order(torch.from_numpy(self.labels[firsts]), seed).numpy()]
        return self.together(np.concatenate([firsts, np.setdiff1d(indices, firsts)]))

    def together(self, order: np.ndarray) -> np.ndarray:
        """With each unit's samples side by side, at the place of its first."""
        _, first, unit = np.unique(self.units[order], return_index=True, return_inverse=True)
        return order[first[unit].argsort(kind="stable")]

    def boundary(self, order: np.ndarray, wanted: int) -> int:
        """The first place from `wanted` on at which `order` can be cut."""
        cuts = np.flatnonzero(np.diff(self.units[order], prepend=-1, append=-1))
        return int(cuts[np.searchsorted(cuts, min(wanted, len(order)))]) if len(order) else 0

    def roles(self, memory: Memory) -> np.ndarray:
        """The highest that each sample, or its group, has had."""
        roles = memory.roles(self.ids)
        return roles if self.groups is None else np.maximum(roles, memory.roles(self.groups))

    def unit_roles(self, memory: Memory) -> np.ndarray:
        highest = np.zeros(len(self.ids), dtype=int)
        np.maximum.at(highest, self.units, self.roles(memory))
        return highest[self.units]

    def memory_of(self, splits: Splits) -> Memory:
        kinds = [self.ids] if self.groups is None else [self.ids, self.groups]
        train, val, test = (
            np.concatenate([ids[splits[name]] for ids in kinds])
            for name in ("train", "val", "test")
        )
        return Memory(train, val, test)


class SplitData(LightningDataModule):
    """A subclass gives its `pool`. The run sets `memory` before anything is split."""

    def __init__(
        self,
        train_size: int | float | None = None,
        val_size: int | float = 0.1,
        test_size: int | float = 0.1,
        split_seed: int = 0,
        folds: int | None = None,
        fold: int | None = None,
    ) -> None:
        super().__init__()
        require((folds is None) == (fold is None), "data.folds and data.fold go together")
        if folds is not None:
            require(folds >= 2, "data.folds must be 2 or more")
            require(fold in range(folds), f"data.fold must be from 0 to {folds - 1}")
        self.train_size, self.val_size, self.test_size = train_size, val_size, test_size
        self.split_seed, self.folds, self.fold = split_seed, folds, fold
        self.memory = Memory()
        self.without_test_set = False  # for `check`: do not even read one that lies apart

    @property
    def fingerprint(self) -> str | None:
        return None

    @cached_property
    def pool(self) -> Pool | None:
        """None for a subclass that makes its splits itself."""
        return None

    @cached_property
    def splits(self) -> Splits:
        assert self.pool
        splits = self.draw_splits(self.pool)
        return without_leaks(self.pool, splits, self.memory)

    def loader(self, split: str) -> Any:
        raise NotImplementedError

    def train_dataloader(self) -> Any:
        return self.loader("train")

    def val_dataloader(self) -> Any:
        return self.loader("val")

    def test_dataloader(self) -> Any:
        return self.loader("test")

    def draw_splits(self, pool: Pool) -> Splits:
        """Samples keep the role that they have had, and new ones fill each split up to its size."""
        given, roles = pool.given, pool.unit_roles(self.memory)
        order = pool.shuffled(
            given.get("train", np.arange(0 if given else len(roles))), self.split_seed
        )
        total = len(order)

        def take(wanted: int, role: int) -> np.ndarray:
            nonlocal order
            able = order[roles[order] <= role]
            able = able[
                np.argsort((roles[able] != role) * (1 + (roles[able] != NEW)), kind="stable")
            ]
            taken = np.isin(order, able[: pool.boundary(able, wanted)])
            part, order = order[taken], order[~taken]
            return part

        if given and "test" not in given and repr(self.test_size) == "1.0":  # all is for testing
            return {"train": order[:0], "val": order[:0], "test": np.arange(len(roles))}
        held_out = 0 if given else count("test_size", self.test_size, total)
        test = given.get("test", take(held_out, TESTED))
        if not given and len(test) < held_out:
            seen = total - int((roles <= TESTED).sum())
            log.warning(
                "%d samples are not scored: the model has trained or validated on them", seen
            )
        if held_out == total:  # only for testing
            return {"train": order[:0], "val": order[:0], "test": test}
        if self.folds is not None and self.fold is not None:
            order = pool.together(np.concatenate([order, given.get("val", order[:0])]))
            require(
                self.folds <= len(order),
                f"data.folds={self.folds}, but there are {len(order)} samples",
            )
            sizes = [len(part) for part in np.array_split(order, self.folds)]
            start, end = (pool.boundary(order, sum(sizes[:n])) for n in (self.fold, self.fold + 1))
            if self.memory.is_own:
                val = take(end - start, VALIDATED)
            else:
                val, order = order[start:end], np.delete(order, slice(start, end))
        else:
            val = (
                given["val"]
                if "val" in given
                else take(count("val_size", self.val_size, total), VALIDATED)
            )
        self.left_for_training = order
        if self.train_size is not None:
            order = take(count("train_size", self.train_size, len(order)), TRAINED)
        return {"train": order, "val": val, "test": test}

    def check_splits(self) -> None:
        """Before training."""
        pool, splits = self.pool, self.splits
        assert pool
        sizes = "data.val_size, data.test_size or data.train_size"
        require(len(splits["train"]), f"the train split is empty: see {sizes}")
        wants_val = self.val_size or self.folds or "val" in pool.given
        why = "every sample for it has been trained on, here or in the run of init_from"
        require(len(splits["val"]) or not wants_val, f"the validation split is empty: {why}")
        trained = np.bincount(
            pool.labels[self.left_for_training], minlength=len(pool.classes or ())
        )
        for label, name in enumerate(pool.classes or ()):
            require(
                trained[label],
                f"the class {name!r} is too small to split: none is left to train on",
            )
        if pool.classes and not pool.given and not self.memory.is_own:
            distinct = np.bincount(pool.labels[np.unique(pool.ids, return_index=True)[1]])
            if len(splits["val"]) + len(splits["test"]) and distinct.min() < 2:
                name = pool.classes[distinct.argmin()]
                raise UsageError(f"the class {name!r} is too small to split: it has one sample")


def without_leaks(pool: Pool, splits: Splits, memory: Memory) -> Splits:
    """Leaves out of a score whatever the model has seen, as when train/ and test/ overlap."""
    roles = pool.roles(memory.merged(pool.memory_of(splits)))
    kept = dict(splits)
    for name, role, seen in (
        ("val", VALIDATED, "trained"),
        ("test", TESTED, "trained or validated"),
    ):
        kept[name] = splits[name][roles[splits[name]] <= role]
        if left_out := len(splits[name]) - len(kept[name]):
            message = "%d of %d %s samples are left out of the score: the model has %s on copies"
            log.warning(message, left_out, len(splits[name]), name, seen)
    return kept
