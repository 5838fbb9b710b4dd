"""Your own images: a folder for each class, with or without train/, val/ and test/ above."""

import hashlib
import logging
import math
import mmap
import os
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from losslab.data.batches import Batch, Samples
from losslab.data.info import DataInfo
from losslab.data.splits import Pool, Splits
from losslab.errors import require
from losslab.images.data import ImageData
from losslab.images.decoding import (
    find_images,
    is_image,
    is_visible,
    open_image,
    report_skipped,
    survey,
    to_pixels,
)

log = logging.getLogger(__name__)
SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(["val", "valid", "validation"], "val")


AUGMENTED_SIDE = 8 / 7  # of `size`: training images are kept larger, so that crops stay sharp
# Sending a batch from a worker costs twice what augmenting it does, so it takes more to gain.
FEW_CORES = 4
SMALL_SIDE = 64  # below it, decoding is mostly Python, which threads do not speed up


class Listing(NamedTuple):
    classes: list[str]
    files: list[str]
    labels: np.ndarray
    given: Splits  # the indices under each split's folder


class ImageFolderData(ImageData):
    def __init__(
        self, root: str, crop: bool = False, cache_mb: float = 4000, **options: Any
    ) -> None:
        super().__init__(**options)
        require(cache_mb >= 0, "data.cache_mb must be 0 or more")
        self.root, self.crop, self.cache_bytes = Path(root), crop, int(cache_mb * 10**6)
        self.caches: dict[str, ImageFiles] = {}

    @cached_property
    def listing(self) -> Listing:
        """Lazy, because `predict` runs without the training data."""
        return list_folder(self.root, self.without_test_set)

    @cached_property
    def surveyed(self) -> list[tuple[int, list[float] | None]]:
        files = self.listing.files
        parts = [files[start : start + 256] for start in range(0, len(files), 256)]
        with ThreadPoolExecutor(self.cores()) as threads:
            return [*chain(*threads.map(lambda part: [*map(survey, part)], parts))]

    @cached_property
    def pool(self) -> Pool:
        ids = np.array([each for each, _ in self.surveyed], dtype=np.uint64)
        return Pool(self.listing.labels, ids, self.listing.given, classes=self.classes)

    @cached_property
    def fitted(self) -> dict[str, Any]:
        """One scale for all images of more than 8 bits, from those for training."""
        known = self.seen.fitted or {}
        if known.get("levels") or (known and self.seen.is_own):
            return {"levels": known.get("levels")}
        ends = np.array([e for at in self.splits["train"] if (e := self.surveyed[at][1])])
        return {"levels": [ends.min().item(), ends.max().item()] if len(ends) else None}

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
        image = open_image(path, side, self.fitted["levels"])
        return to_pixels(image, side, self.channels, self.crop)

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


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if is_visible(path.name) and path.is_dir())


def is_split(folder: Path) -> bool:
    """A class can be called "train" too, but it holds images and not folders of them."""
    if folder.name.lower() not in SPLIT_NAMES or not subfolders(folder):
        return False
    return not any(is_image(path.name) for path in folder.iterdir())


def list_folder(root: Path, without_test: bool = False) -> Listing:
    require(root.is_dir(), f"data.root={root} is not a folder")
    tops = list(filter(is_split, subfolders(root)))
    splits = {SPLIT_NAMES[top.name.lower()]: top for top in tops}
    require(len(splits) == len(tops), f"{root} has two folders for one split")
    require(not splits or "train" in splits or not without_test, f"{root} has no train folder")
    for other in set(subfolders(root)) - set(tops) if tops else ():
        log.warning("%s is left out: it is not a split with a folder for each class", other)
    tops = [top for top in tops if not (without_test and top == splits.get("test"))] or [root]
    classes = [folder.name for folder in subfolders(tops[0])]
    require(len(classes) >= 2, f"data.root: {tops[0]} needs a folder for each of 2 or more classes")
    files: list[str] = []
    labels: list[int] = []
    given, skipped = {}, Counter[str]()
    for top in tops:
        differing = sorted(set(classes) ^ {folder.name for folder in subfolders(top)})
        require(not differing, f"{tops[0]} and {top} differ in the classes {', '.join(differing)}")
        start = len(files)
        for label, name in enumerate(classes):
            found = find_images(top / name, skipped)
            if not found:
                report_skipped(skipped)
            require(found, f"{top / name} holds no images")
            files += found
            labels += [label] * len(found)
        if splits:
            given[SPLIT_NAMES[top.name.lower()]] = np.arange(start, len(files))
    report_skipped(skipped)
    return Listing(classes, files, np.array(labels), given)
