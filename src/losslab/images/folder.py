"""Your own images: a folder for each class, with or without train/, val/ and test/ above."""

import hashlib
import math
import mmap
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from losslab.data.batches import Batch, Samples
from losslab.data.info import DataInfo
from losslab.data.splits import Pool
from losslab.errors import require
from losslab.images.copies import ImagePool, join_copies
from losslab.images.data import ImageData
from losslab.images.decoding import (
    Survey,
    UnreadableImage,
    open_image,
    skipped_text,
    survey,
    to_pixels,
)
from losslab.images.layout import Folders, Listing, list_folder

AUGMENTED_SIDE = 8 / 7  # Training images are kept this much larger, so that crops stay sharp.
# Sending a batch from a worker costs twice as much as augmenting it, so workers need more cores.
FEW_CORES = 4
MAX_COPIES = 20  # If a class has more copies of each image on average, they may not be copies.
SMALL_SIDE = 64  # Decoding a smaller image is mostly Python code, which threads do not speed up.


class ImageFolderData(ImageData):
    def __init__(
        self,
        root: str,
        crop: bool = False,
        cache_mb: float = 4000,
        folders: Folders = None,
        near_copies: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        require(cache_mb >= 0, "data.cache_mb must be 0 or more")
        self.root, self.crop, self.cache_bytes = Path(root), crop, int(cache_mb * 10**6)
        self.folders, self.near_copies = folders, near_copies
        self.caches: dict[str, ImageFiles] = {}

    @cached_property
    def listing(self) -> Listing:
        """The files and their classes. It is lazy, because `predict` runs without them."""
        # A run of 0.3.0 was never asked about an ambiguous layout, and keeps its reading.
        return list_folder(self.root, self.folders, self.decoding > 1, self.without_test_set)

    @cached_property
    def surveyed(self) -> list[Survey]:
        """Decodes every image once, and names those that cannot be read."""
        files, errors = self.listing.files, []

        def survey_part(start: int) -> list[Survey]:
            found = []
            for file in files[start : start + 256]:
                try:
                    found.append(survey(file))
                except UnreadableImage as error:
                    errors.append(str(error))
            return found

        with ThreadPoolExecutor(self.cores()) as threads:
            surveys = [*chain(*threads.map(survey_part, range(0, len(files), 256)))]
        if errors:
            more = [f"and {len(errors) - 20} more images"] * (len(errors) > 20)
            raise UnreadableImage("\n".join(sorted(errors)[:20] + more))
        return surveys

    @cached_property
    def pool(self) -> Pool:
        # A run that has recorded no thumbnails, as in 0.3.0, keeps the split that it has drawn.
        joins = self.near_copies and (bool(self.seen.thumbnails) or not self.seen.is_own)
        images = {each.id: each.thumbnail for each in self.surveyed}
        original_of, originals = join_copies(images, self.seen, adds_originals=joins)
        ids = np.array([original_of[each.id] for each in self.surveyed], dtype=np.uint64)
        labels, given = self.listing.labels, self.listing.given
        return ImagePool(labels, ids, given, classes=self.classes, thumbnails=originals)

    def check_splits(self) -> None:
        """Also refuses a folder whose images are too much alike to tell copies by thumbnails."""
        exact = np.array([each.id for each in self.surveyed], dtype=np.uint64)
        for label, name in enumerate(self.classes):
            is_member = self.listing.labels == label
            files, left = (len(np.unique(ids[is_member])) for ids in (exact, self.pool.ids))
            require(
                self.seen.is_own or not self.near_copies or files <= MAX_COPIES * left,
                f"the {files} images of the class {name!r} look like copies of only {left}. If they "
                "are copies, delete them. If they differ in fine detail, set data.near_copies=false",
            )
        super().check_splits()

    def with_all_for_testing(self) -> Self:
        other = super().with_all_for_testing()
        other.caches = {}
        return other

    def origin(self) -> list[str]:
        parents, skipped = self.listing.parents.items(), self.listing.skipped
        layout = ", ".join(
            f"{path.relative_to(self.root) / 'CLASS'}/" + (f" ({split})" if split else "")
            for path, split in parents
        )
        lines = [f"Folder: {self.root}", f"Layout: {layout}"]
        if self.near_copies:
            lines.append(
                "Re-saved and resized images count as copies, unless data.near_copies=false"
            )
        return lines + [skipped_text(skipped)] * bool(skipped)

    @cached_property
    def fitted(self) -> dict[str, Any]:
        """The rules of decoding, with one scale for all images of more than 8 bits."""
        known = self.seen.fitted or {}
        levels = known.get("levels")
        if not levels and not (known and self.seen.is_own):
            ends = np.array([e for at in self.splits["train"] if (e := self.surveyed[at].ends)])
            levels = [ends.min().item(), ends.max().item()] if len(ends) else None
        return {"levels": levels, "decoding": self.decoding}

    @property
    def classes(self) -> list[str]:
        return self.listing.classes

    @property
    def fingerprint(self) -> str:
        names = (file.removeprefix(str(self.root)) for file in self.listing.files)
        return hashlib.sha256(os.fsencode("\0".join(names))).hexdigest()

    def losslab_info(self) -> DataInfo:
        return DataInfo(
            self.input_shape,
            self.classes,
            fingerprint=self.fingerprint,
            fitted=self.fitted,
            has_test_set=len(self.splits["test"]) > 0,
        )

    def read(self, path: str, side: int | None = None) -> Tensor:
        side = side or self.size
        image = open_image(path, side, self.fitted["levels"], self.decoding)
        return to_pixels(image, side, self.channels, self.crop, self.decoding)

    def samples(self, split: str) -> Samples:
        if split not in self.caches:
            indices, side = self.splits[split], self.side(split)
            # The budget goes to training first. The test set is read once anyway.
            for_training = self.image_bytes("train") * len(self.splits["train"])
            left = max(0, self.cache_bytes - for_training)
            room = {"train": self.cache_bytes, "val": left, "test": 0}[split]
            # One array, because each worker would end up copying a list of strings.
            files = np.array([self.listing.files[index] for index in indices])
            labels = torch.from_numpy(self.listing.labels[indices])
            shape = (min(len(files), room // self.image_bytes(split)), side, side, self.channels)
            read = partial(self.read, side=side) if side != self.size else self.read
            self.caches[split] = ImageFiles(files, labels, read, self.to_input, shape, self.cores())
        return self.caches[split]

    def workers_for(self, samples: Samples) -> int:
        is_kept = isinstance(samples, ImageFiles) and len(samples.is_kept) == len(samples)
        if self.num_workers is None and is_kept and self.cores() <= FEW_CORES:
            return 0
        return super().workers_for(samples)

    def side(self, split: str) -> int:
        larger = split == "train" and self.augment and self.crop
        return round(self.size * AUGMENTED_SIDE) if larger else self.size

    def image_bytes(self, split: str) -> int:
        return self.channels * self.side(split) ** 2


class ImageFiles(Samples):
    """Decodes each image when it is first asked for, and keeps as many as `shape` has room for."""

    def __init__(
        self,
        files: np.ndarray,
        labels: Tensor,
        read: Callable[[str], Tensor],
        transform: Callable[[Tensor], Tensor],
        shape: tuple[int, ...],
        threads: int,
    ) -> None:
        super().__init__(files, labels, transform, names=files)
        self.threads = threads
        self.read, self.pixels, self.is_kept = read, shared_bytes(shape), shared_bytes(shape[:1])

    def image(self, index: int) -> Tensor:  # -> (height, width, channels)
        if index >= len(self.is_kept):
            return self.read(str(self.x[index])).permute(1, 2, 0)
        if not self.is_kept[index]:
            self.pixels[index] = self.read(str(self.x[index])).permute(1, 2, 0).numpy()
            self.is_kept[index] = 1
        return torch.from_numpy(self.pixels[index])

    def gather(self, indices: list[int]) -> Batch:
        is_kept = max(indices) < len(self.is_kept) and self.is_kept[indices].all()
        if is_kept or get_worker_info() or self.pixels.shape[1] < SMALL_SIDE:
            images = [self.image(index) for index in indices]
        else:
            with ThreadPoolExecutor(self.threads) as threads:  # Pillow lets them run side by side
                images = list(threads.map(self.image, indices))
        # Channels last in memory, where torchvision resizes uint8 faster.
        pixels = torch.stack(images).permute(0, 3, 1, 2)
        return self.transform(pixels).contiguous(), self.y[indices]


def shared_bytes(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros that forked workers share, and that take memory only once they are written."""
    size = math.prod(shape)
    return np.frombuffer(mmap.mmap(-1, max(1, size)), np.uint8, size).reshape(shape)
