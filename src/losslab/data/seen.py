"""What a run remembers of its data: its samples by content, and what was fitted on them."""

import hashlib
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

NEW, TESTED, VALIDATED, TRAINED = range(4)  # a sample's role only ever rises
no_ids = partial(np.zeros, 0, np.uint64)


def content_id(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def pixel_id(pixels: np.ndarray) -> int:
    """The same for a picture in any file format that keeps its pixels."""
    return content_id(repr(pixels.squeeze().shape).encode() + pixels.tobytes())


@dataclass
class SeenSamples:
    """Includes what the runs that this one started from have seen."""

    train: np.ndarray = field(default_factory=no_ids)
    val: np.ndarray = field(default_factory=no_ids)
    test: np.ndarray = field(default_factory=no_ids)
    fitted: dict[str, Any] | None = None
    is_own: bool = False  # the run's own, and not only that of its `init_from`

    def roles(self, ids: np.ndarray) -> np.ndarray:
        found = [np.isin(ids, each) for each in (self.train, self.val, self.test)]
        return np.select(found, [TRAINED, VALIDATED, TESTED], NEW)

    def merged(self, other: "SeenSamples") -> "SeenSamples":
        pairs = ((self.train, other.train), (self.val, other.val), (self.test, other.test))
        train, val, test = (np.union1d(*pair) for pair in pairs)
        return SeenSamples(train, val, test, other.fitted, other.is_own)
