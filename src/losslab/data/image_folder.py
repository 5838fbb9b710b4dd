"""Your own pictures: a folder for each class, with or without train/, val/ and test/ above."""

import hashlib
import logging
import os
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from losslab.data.batches import Batch, Samples
from losslab.data.images import ImageData
from losslab.data.pictures import find_pictures, is_picture, is_visible
from losslab.data.splits import count, stratified_order
from losslab.errors import require

log = logging.getLogger(__name__)
SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(["val", "valid", "validation"], "val")


class Listing(NamedTuple):
    classes: list[str]
    files: list[str]
    labels: Tensor
    given: dict[str, Tensor]  # the indices under each split's folder


class ImageFolderData(ImageData):
    def __init__(self, root: str, test_size: int | float = 0.1, **options: Any) -> None:
        super().__init__(**options)
        self.root, self.test_size = Path(root), test_size

    @cached_property
    def listing(self) -> Listing:
        """Lazy, because `predict` runs without the training data."""
        return list_folder(self.root)

    @property
    def classes(self) -> list[str]:
        return self.listing.classes

    @property
    def fingerprint(self) -> str:
        names = (file.removeprefix(str(self.root)) for file in self.listing.files)
        return hashlib.sha256(os.fsencode("\0".join(names))).hexdigest()

    @property
    def has_test_set(self) -> bool:
        return len(self.splits["test"]) > 0

    @cached_property
    def splits(self) -> dict[str, Tensor]:
        _, files, labels, given = self.listing
        pool = given.get("train", torch.arange(0 if given else len(files)))
        order = pool[stratified_order(labels[pool], self.split_seed)] if len(pool) else pool
        held_out = 0 if given else count("test_size", self.test_size, len(pool))
        test = given.get("test", order[:held_out])
        if held_out == len(pool):  # only for testing
            return {"train": pool[:0], "val": pool[:0], "test": test}
        return self.split(order[held_out:], len(pool), given.get("val")) | {"test": test}

    def samples(self, split: str) -> Samples:
        indices = self.splits[split]
        # One array, because each worker would end up copying a list of strings.
        files = np.array([self.listing.files[index] for index in indices.tolist()])
        return PictureFiles(files, self.listing.labels[indices], self)


class PictureFiles(Samples):
    def __init__(self, files: np.ndarray, labels: Tensor, data: ImageData) -> None:
        super().__init__(files, labels, data.to_input)
        self.read = data.read

    def gather(self, indices: list[int]) -> Batch:
        pixels = torch.stack([self.read(str(self.x[index])) for index in indices])
        return self.transform(pixels), self.y[indices]


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if is_visible(path.name) and path.is_dir())


def is_split(folder: Path) -> bool:
    """A class can be called "train" too, but it holds pictures and not folders of them."""
    if folder.name.lower() not in SPLIT_NAMES or not subfolders(folder):
        return False
    return not any(is_picture(path.name) for path in folder.iterdir())


def list_folder(root: Path) -> Listing:
    require(root.is_dir(), f"data.root={root} is not a folder")
    tops = list(filter(is_split, subfolders(root)))
    splits = {SPLIT_NAMES[top.name.lower()]: top for top in tops}
    require(len(splits) == len(tops), f"{root} has two folders for one split")
    for other in set(subfolders(root)) - set(tops) if tops else ():
        log.warning("%s is left out: it is not a split with a folder for each class", other)
    tops = tops or [root]
    classes = [folder.name for folder in subfolders(tops[0])]
    require(len(classes) >= 2, f"data.root: {tops[0]} needs a folder for each of 2 or more classes")
    files: list[str] = []
    labels: list[int] = []
    given = {}
    for top in tops:
        differing = sorted(set(classes) ^ {folder.name for folder in subfolders(top)})
        require(not differing, f"{tops[0]} and {top} differ in the classes {', '.join(differing)}")
        start = len(files)
        for label, name in enumerate(classes):
            found = find_pictures(top / name)
            require(found, f"{top / name} holds no pictures")
            files += found
            labels += [label] * len(found)
        if splits:
            given[SPLIT_NAMES[top.name.lower()]] = torch.arange(start, len(files))
    return Listing(classes, files, torch.tensor(labels), given)
