"""Finds re-saved and resized copies of an image by comparing small thumbnails."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from losslab.data.seen import SeenSamples, Thumbnails
from losslab.data.splits import Pool, Splits

GREY = 16 * 16  # A thumbnail has this many grey values, and then 4 x 4 pairs of colour values.
# Copies differ by less than these fractions of their contrast (the greys' standard deviation).
# For images of equal contrast, the first is the same as a correlation above 0.995.
MAX_DIFFERENCE, MAX_MEAN_DIFFERENCE = 0.1, 0.04
# Short keys find rough copies. Long keys still tell images apart if all of them look alike.
KEY_BITS = (16, 16, 16, 16, 24, 24, 32, 32, 64, 64, 64, 96, 96, 128, 128, 128, 192, 256)
BUCKET_SIZE = 32  # This limits the comparisons for each image, which keeps the time linear.


@dataclass
class ImagePool(Pool):
    """A pool that adds its thumbnails to the run's record, so that later copies are recognised."""

    thumbnails: Thumbnails = field(default_factory=dict)

    def seen_by(self, splits: Splits) -> SeenSamples:
        return replace(super().seen_by(splits), thumbnails=self.thumbnails)


def thumbnail(image: Image.Image, black: float = 0, white: float = 255) -> np.ndarray:
    """The fingerprint of an 8-bit image whose 0 and 255 stand for the values `black` and `white`."""
    small = image.convert("RGB").resize((16, 16), Image.Resampling.BILINEAR).convert("YCbCr")
    grey = np.asarray(small, np.float32)[..., 0]
    colour = np.asarray(small.reduce(4), np.float32)[..., 1:] - 128
    step = (white - black) / 255
    return np.concatenate([black + step * grey.ravel(), step * colour.ravel()])


def are_copies(one: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of the thumbnails `others`, whether it matches `one` in pattern, colour and light."""
    contrast, difference = one[:GREY].std(), others - one
    grey, colour = difference[:, :GREY], difference[:, GREY:]
    distance = np.sqrt(np.square(grey).mean(axis=1) + np.square(colour).mean(axis=1))
    # Compression adds noise but keeps the mean brightness and colour, so those must be closer.
    means = np.stack([part.mean(axis=1) for part in (grey, colour[:, 0::2], colour[:, 1::2])])
    has_same_means = np.linalg.norm(means, axis=0) < MAX_MEAN_DIFFERENCE * contrast
    return has_same_means & (distance < MAX_DIFFERENCE * contrast)


def bucket_numbers(thumbnails: np.ndarray) -> np.ndarray:
    """Several buckets for each thumbnail, of which copies are very likely to share at least one.

    This is locality-sensitive hashing: each bit of a key is the sign of a random projection.
    """
    grey = thumbnails[:, :GREY] - thumbnails[:, :GREY].mean(axis=1, keepdims=True)
    random, columns = np.random.RandomState(0), []  # Its numbers are the same in every NumPy.
    for column, bits in enumerate(KEY_BITS):
        keys = np.packbits(grey @ random.randn(GREY, bits).astype(np.float32) > 0, axis=1)
        columns.append(np.unique(keys, axis=0, return_inverse=True)[1].ravel() + column * len(grey))
    return np.stack(columns, axis=1)


def join_copies(
    images: Thumbnails, seen: SeenSamples, adds_originals: bool
) -> tuple[dict[int, int], Thumbnails]:
    """For each image's id, the id of its original; and the thumbnails of all originals.

    The originals are those in the run's record, and then, if `adds_originals`, each image that
    matches no earlier one. An image is compared only with originals, so copies form no chains.
    """
    everything = seen.thumbnails | images
    ids, thumbnails = list(everything), np.stack(list(everything.values()))
    roles, buckets = seen.roles(np.array(ids, np.uint64)), bucket_numbers(thumbnails)
    recorded = len(seen.thumbnails)
    # An image must never take an id with a lower role, or a trained image could then be scored.
    order = [*range(recorded), *recorded + np.argsort(-roles[recorded:], kind="stable")]
    members: dict[int, list[int]] = defaultdict(list)  # bucket -> places in `order` of originals
    original_of, originals = {}, {}
    for place, at in enumerate(order):
        own_buckets = [members[number] for number in buckets[at].tolist()]
        near = np.array([order[each] for each in sorted(set().union(*own_buckets))], int)
        if place >= recorded and len(near):
            near = near[are_copies(thumbnails[at], thumbnails[near]) & (roles[near] >= roles[at])]
        is_copy = place >= recorded and len(near) > 0
        original_of[ids[at]] = ids[near[0] if is_copy else at]
        if place < recorded or (adds_originals and not is_copy):
            originals[ids[at]] = thumbnails[at]
            for bucket in own_buckets:
                if len(bucket) < BUCKET_SIZE:
                    bucket.append(place)
    return original_of, originals
