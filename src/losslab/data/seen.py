"""A run's record of the samples that its weights have seen, each known by a hash of its content."""

import hashlib
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

# How much a model has had to do with a sample. Over a run and its successors, this only ever rises.
NEW, TESTED, VALIDATED, TRAINED = range(4)
no_ids = partial(np.zeros, 0, np.uint64)
Thumbnails = dict[int, np.ndarray]  # By id, in the order in which the images were first seen.


def content_id(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def pixel_id(pixels: np.ndarray) -> int:
    """An id that is the same for an image in any file format that keeps its pixels."""
    return content_id(repr(pixels.squeeze().shape).encode() + pixels.tobytes())


def distinct(ids: np.ndarray) -> np.ndarray:
    """The sorted ids without repeats. `np.unique` takes ten times as long on random hashes."""
    ids = np.sort(ids)
    return ids[np.diff(ids, prepend=~ids[:1]) != 0]


def is_among(ids: np.ndarray, others: np.ndarray) -> np.ndarray:
    if not len(others):
        return np.zeros(len(ids), dtype=bool)
    others = np.sort(others)
    return others[np.searchsorted(others, ids).clip(max=len(others) - 1)] == ids


@dataclass
class SeenSamples:
    """The ids in each split, including those of the runs that this one started from."""

    train: np.ndarray = field(default_factory=no_ids)
    val: np.ndarray = field(default_factory=no_ids)
    test: np.ndarray = field(default_factory=no_ids)
    fitted: dict[str, Any] | None = None  # The preprocessing that the weights were trained with.
    is_own: bool = False  # Whether this run has saved it. If not, it comes from `init_from`.
    thumbnails: Thumbnails = field(default_factory=dict)  # They identify resized copies of images.
    labelled: np.ndarray = field(default_factory=no_ids)  # A hash of each sample with its target.

    def roles(self, ids: np.ndarray) -> np.ndarray:
        """For each id, the highest of NEW, TESTED, VALIDATED and TRAINED that applies."""
        found = [is_among(ids, each) for each in (self.train, self.val, self.test)]
        return np.select(found, [TRAINED, VALIDATED, TESTED], NEW)

    def merged(self, other: "SeenSamples") -> "SeenSamples":
        pairs = ((self.train, other.train), (self.val, other.val), (self.test, other.test))
        train, val, test = (distinct(np.concatenate(pair)) for pair in pairs)
        thumbnails = self.thumbnails | other.thumbnails
        return SeenSamples(train, val, test, other.fitted, other.is_own, thumbnails, other.labelled)
