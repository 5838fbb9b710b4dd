"""Seeded, stratified splits, in which no sample is scored after it has been trained on."""

import copy
import logging
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from losslab.data.info import DataInfo
from losslab.data.seen import NEW, TESTED, TRAINED, VALIDATED, SeenSamples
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
    """The number of samples that a size means: an int is a count, and a float a fraction."""
    if isinstance(size, float):
        require(0 <= size <= 1, f"data.{key}={size}: a fraction must be from 0 to 1")
        return max(round(size * total), size > 0)
    require(0 <= size <= total, f"data.{key}={size}, but there are {total} samples")
    return size


@dataclass
class Pool:
    """All the samples of a data set, as far as splitting needs to know them."""

    labels: np.ndarray  # The class, or any small number to stratify by.
    ids: np.ndarray  # A hash of each sample's content, which copies share.
    given: Splits = field(default_factory=dict)  # Splits that the user has made, as by folders.
    groups: np.ndarray | None = None  # An id for each sample's group, such as its patient.
    classes: list[str] | None = None
    times: np.ndarray | None = None  # If given, the latest samples are held out.
    targets: np.ndarray | None = None  # (samples, targets), if these are numbers and not `labels`.

    def labelled_ids(self) -> np.ndarray:
        """A hash of each sample together with its label, so that relabelling changes it."""
        targets = self.labels[:, None] if self.targets is None else self.targets
        hashes = self.ids.astype(np.uint64)
        for column in targets.T:
            hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + column.astype(float).view(np.uint64)
        return hashes

    @cached_property
    def units(self) -> np.ndarray:
        """For each sample, the number of its unit: the samples that must stay together."""
        if self.times is not None:  # Then `keep_earlier_than` deals with copies and groups.
            return np.unique(self.times, return_inverse=True)[1]
        copies = np.unique(self.ids, return_inverse=True)[1]
        if self.groups is None:
            return copies
        from scipy.sparse import coo_array, csgraph  # It is slow to import, and rarely needed.

        # A sample links its group to its copies, and a unit is all that is linked together.
        groups, count = np.unique(self.groups, return_inverse=True)[1], len(copies)
        links = coo_array((np.ones(count), (groups, count + copies)), shape=(2 * count, 2 * count))
        return np.unique(csgraph.connected_components(links)[1][groups], return_inverse=True)[1]

    def shuffled(self, indices: np.ndarray, seed: int) -> np.ndarray:
        """The indices, latest first or in a stratified random order, with each unit together."""
        if not len(indices):
            return indices
        if self.times is not None:
            return indices[np.argsort(-self.times[indices], kind="stable")]
        # One sample stands for each unit, and the others then join it.
        firsts = indices[np.sort(np.unique(self.units[indices], return_index=True)[1])]
        firsts = firsts[stratified_order(torch.from_numpy(self.labels[firsts]), seed).numpy()]
        others = np.sort(indices[~np.isin(indices, firsts)])
        return self.together(np.concatenate([firsts, others]))

    def together(self, order: np.ndarray) -> np.ndarray:
        """`order` with the samples of each unit moved up to join its first one."""
        _, first, unit = np.unique(self.units[order], return_index=True, return_inverse=True)
        return order[first[unit].argsort(kind="stable")]

    def boundary(self, order: np.ndarray, wanted: int) -> int:
        """The first position from `wanted` on at which `order` can be cut between two units."""
        if not len(order):
            return 0
        cuts = np.flatnonzero(np.diff(self.units[order], prepend=-1, append=-1))
        return int(cuts[np.searchsorted(cuts, min(wanted, len(order)))])

    def roles(self, seen: SeenSamples) -> np.ndarray:
        """For each sample, the most restrictive split that it or its group has been in."""
        roles = seen.roles(self.ids)
        return roles if self.groups is None else np.maximum(roles, seen.roles(self.groups))

    def unit_roles(self, seen: SeenSamples) -> np.ndarray:
        """Like `roles`, but all samples of a unit get the highest role among them."""
        highest = np.zeros(len(self.ids), dtype=int)
        np.maximum.at(highest, self.units, self.roles(seen))
        return highest[self.units]

    def seen_by(self, splits: Splits) -> SeenSamples:
        """The record that a run leaves if it uses these splits."""
        kinds = [self.ids] if self.groups is None else [self.ids, self.groups]
        train, val, test = (
            np.concatenate([ids[splits[name]] for ids in kinds])
            for name in ("train", "val", "test")
        )
        return SeenSamples(train, val, test, labelled=self.labelled_ids())


class Unassigned:
    """The shuffled samples that are in no split yet."""

    def __init__(self, pool: Pool, order: np.ndarray, roles: np.ndarray) -> None:
        self.pool, self.order, self.roles = pool, order, roles

    def take(self, wanted: int, role: int) -> np.ndarray:
        """Removes samples for a split, and never one that has had a higher role.

        Samples that had this role before come first, then new ones, then those with a lower role.
        """
        eligible = self.order[self.roles[self.order] <= role]
        had = self.roles[eligible]
        preference = np.select([had == role, had == NEW], [0, 1], default=2)
        eligible = eligible[preference.argsort(kind="stable")]
        is_taken = np.isin(self.order, eligible[: self.pool.boundary(eligible, wanted)])
        taken, self.order = self.order[is_taken], self.order[~is_taken]
        return taken

    def take_fold(self, fold: int, folds: int, as_before: bool) -> np.ndarray:
        """Removes one fold. A run that has trained already gets its fold `as_before`."""
        total = len(self.order)
        require(folds <= total, f"data.folds={folds}, but there are {total} samples")
        if (
            self.pool.times is not None
        ):  # The earliest stretch is in no fold, and is only trained on.
            fold, folds = folds - 1 - fold, folds + 1
        sizes = [len(part) for part in np.array_split(self.order, folds)]
        start = self.pool.boundary(self.order, sum(sizes[:fold]))
        end = self.pool.boundary(self.order, sum(sizes[: fold + 1]))
        if as_before:
            return self.take(end - start, VALIDATED)
        taken, self.order = self.order[start:end], np.delete(self.order, slice(start, end))
        return taken

    def keep_earlier_than(self, held_out: np.ndarray) -> None:
        """Drops samples that are as late as a held-out one, or that are its copy or in its group."""
        pool = self.pool
        assert pool.times is not None
        earlier = self.order[pool.times[self.order] < pool.times[held_out].min(initial=np.inf)]
        seen = pool.seen_by({"train": held_out[:0], "val": held_out[:0], "test": held_out})
        self.order = earlier[pool.roles(seen)[earlier] == NEW]
        require(
            3 * len(self.order) >= len(earlier),
            "most rows share their identifier with one of the latest rows, so a split by time cannot "
            "keep identifiers apart.\n  To score on new identifiers, add data.time=false.\n  To score "
            "on later rows of the same ones, add 'data.keep=[NAME]' or 'data.ignore=[NAME]'",
        )


class SplitData(LightningDataModule):
    """A DataModule that splits its own samples. A subclass defines `pool` and `loader`."""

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
        self.seen = SeenSamples()
        self.without_test_set = False  # `check` sets this, so that a test folder is not even read.

    def use_seen(self, seen: SeenSamples) -> None:
        """Takes the record of what the run's weights have seen. Call it before anything is split."""
        self.seen = seen

    @property
    def fingerprint(self) -> str | None:
        """Text that changes when the samples do, or None for a data set that never changes."""
        return None

    def losslab_info(self) -> DataInfo:
        return DataInfo.from_attributes(self)

    @cached_property
    def pool(self) -> Pool | None:
        """The samples to split, or None for a subclass that makes its splits itself."""
        return None

    @cached_property
    def splits(self) -> Splits:
        assert self.pool
        return without_leaks(self.pool, self.draw_splits(self.pool), self.seen)

    def with_all_for_testing(self) -> Self:
        """A copy whose test set also has the samples that the run has trained or validated on."""
        other = copy.copy(self)
        other.seen = SeenSamples(fitted=self.seen.fitted, is_own=self.seen.is_own)
        vars(other).pop("splits", None)
        return other

    def describe(self) -> list[str]:
        """Lines that show the user how the data was read."""
        return []

    def split_notes(self) -> list[str]:
        return []

    def describe_splits(self) -> list[str]:
        """Lines that show how large each split is, and how it was drawn."""
        assert self.pool
        sizes = ", ".join(f"{name} {len(indices):,}" for name, indices in self.splits.items())
        how = f"at random, stratified, by data.split_seed={self.split_seed}"
        if self.pool.times is not None:
            how = "by time, with the latest for testing"
        if given := [
            name
            for name in ("val", "test")
            if name in self.pool.given and not (self.folds and name == "val")
        ]:
            how = f"{' and '.join(given)} as given" + ("" if "val" in given else f", val {how}")
        if self.folds:
            how += f"; val is fold {self.fold} of {self.folds}"
        if unused := len(self.pool.ids) - sum(map(len, self.splits.values())):
            sizes += f", unused {unused:,}"
        return [f"Split: {sizes}; {how}", *self.split_notes()]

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
        given, roles = pool.given, pool.unit_roles(self.seen)
        everything, nothing = np.arange(len(roles)), np.arange(0)
        is_all_for_testing = isinstance(self.test_size, float) and self.test_size == 1
        if given and "test" not in given and is_all_for_testing:
            return {"train": nothing, "val": nothing, "test": everything}

        to_split = given.get("train", nothing) if given else everything
        unassigned, total = (
            Unassigned(pool, pool.shuffled(to_split, self.split_seed), roles),
            len(to_split),
        )
        held_out = 0 if given else count("test_size", self.test_size, total)
        test = given["test"] if "test" in given else unassigned.take(held_out, TESTED)
        if len(test) < held_out:
            message = "%d samples are not scored: the model has trained or validated on them"
            log.warning(message, (roles > TESTED).sum())
        if held_out == total:
            return {"train": nothing, "val": nothing, "test": test}

        if self.folds is not None and self.fold is not None:
            unassigned.order = pool.together(
                np.concatenate([unassigned.order, given.get("val", nothing)])
            )
            val = unassigned.take_fold(self.fold, self.folds, as_before=self.seen.is_own)
        elif "val" in given:
            val = given["val"]
        else:
            val = unassigned.take(count("val_size", self.val_size, total), VALIDATED)

        if pool.times is not None:
            unassigned.keep_earlier_than(np.concatenate([val, test]))
        train = self.left_for_training = unassigned.order
        if self.train_size is not None:
            train = unassigned.take(count("train_size", self.train_size, len(train)), TRAINED)
        return {"train": train, "val": val, "test": test}

    def check_splits(self) -> None:
        """Refuses splits that cannot be trained on."""
        pool, splits = self.pool, self.splits
        assert pool
        sizes = "data.val_size, data.test_size or data.train_size"
        require(len(splits["train"]), f"the train split is empty: see {sizes}")
        wants_val = self.val_size or self.folds or "val" in pool.given
        why = "every sample for it has been trained on, here or in the run of init_from"
        require(len(splits["val"]) or not wants_val, f"the validation split is empty: {why}")
        if not pool.classes:
            return
        left = np.bincount(pool.labels[self.left_for_training], minlength=len(pool.classes))
        for label, name in enumerate(pool.classes):
            too_small = f"the class {name!r} is too small to split"
            require(left[label], f"{too_small}: none is left to train on")
        if not pool.given and not self.seen.is_own:
            distinct = np.bincount(pool.labels[np.unique(pool.ids, return_index=True)[1]])
            if len(splits["val"]) + len(splits["test"]) and distinct.min() < 2:
                name = pool.classes[distinct.argmin()]
                raise UsageError(f"the class {name!r} is too small to split: it has one sample")


def without_leaks(pool: Pool, splits: Splits, seen: SeenSamples) -> Splits:
    """The splits without scored samples that the model has seen, as if train/ overlaps test/."""
    roles = np.maximum(pool.roles(seen), pool.roles(pool.seen_by(splits)))
    kept = dict(splits)
    scored = [("val", VALIDATED, "trained"), ("test", TESTED, "trained or validated")]
    for name, role, verb in scored:
        kept[name] = splits[name][roles[splits[name]] <= role]
        if left_out := len(splits[name]) - len(kept[name]):
            message = "%d of %d %s samples are left out of the score: the model has %s on their copies or group"
            log.warning(message, left_out, len(splits[name]), name, verb)
    return kept
