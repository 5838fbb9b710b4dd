"""MNIST-style datasets from torchvision: 28 x 28 greyscale images in IDX files, kept in memory."""

import shutil
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torchvision import datasets

from losslab.data.batches import Samples, device_of
from losslab.data.seen import pixel_id
from losslab.data.splits import Pool
from losslab.errors import Failure, require
from losslab.images.data import ImageData
from losslab.images.decoding import open_image, to_pixels

SIDE = 28


class IdxData(ImageData):
    """The data module for Fashion-MNIST. A subclass can set `source` to a similar dataset."""

    source: ClassVar[Any] = datasets.FashionMNIST
    classes: ClassVar[list[str]] = datasets.FashionMNIST.classes

    def __init__(
        self,
        data_dir: str = "data",
        val_size: int | float = 5000,
        crop: bool = False,
        **options: Any,
    ):
        require("test_size" not in options, "data.test_size: this data has an official test set")
        super().__init__(val_size=val_size, **options)
        self.data_dir, self.crop = data_dir, crop
        self.raw = Path(data_dir, self.source.__name__, "raw")
        self.archives = [name for name, _ in self.source.resources]

    def prepare_data(self) -> None:
        if all((self.raw / name).with_suffix("").exists() for name in self.archives):
            return
        try:
            self.raw.mkdir(parents=True, exist_ok=True)
            # Downloading and unpacking happen in a temporary folder, so that an interrupted or
            # parallel job never sees a half-written file.
            with tempfile.TemporaryDirectory(prefix=".", dir=self.raw) as staging:
                raw = Path(staging, self.source.__name__, "raw")
                raw.mkdir(parents=True)
                for archive in self.raw.glob("*.gz"):
                    shutil.copy(archive, raw)
                self.source(staging, download=True)
                for file in raw.iterdir():
                    file.replace(self.raw / file.name)
        except Exception as error:
            reason = str(error).strip().splitlines()[0].rstrip(":")
            problem = f"a file is missing or damaged ({reason})"
            raise Failure(f"{problem}. {self.download_hint}") from error

    @property
    def download_hint(self) -> str:
        return f"Put {', '.join(self.archives)} from {self.source.mirrors[0]} in {self.raw}"

    def load(self, train: bool) -> tuple[Tensor, Tensor]:
        try:
            dataset = self.source(self.data_dir, train=train)
            if len(dataset.data) != len(dataset.targets) or dataset.targets.max() > 9:
                raise ValueError("the labels do not match the images")
        except Exception as error:
            damaged = f"an unpacked file in {self.raw} is damaged: delete the *-ubyte files"
            raise Failure(f"{damaged}. {self.download_hint}") from error
        return dataset.data[:, None], dataset.targets

    @cached_property
    def all_samples(self) -> tuple[Tensor, Tensor, int]:
        """All images and all labels, training set before test set, and the training set's size."""
        x, y = self.load(train=True)
        test_x, test_y = (x[:0], y[:0]) if self.without_test_set else self.load(train=False)
        return torch.cat([x, test_x]), torch.cat([y, test_y]), len(y)

    @cached_property
    def pool(self) -> Pool:
        x, y, train_count = self.all_samples
        ids = np.array([pixel_id(image) for image in x.numpy()], dtype=np.uint64)
        given = {"train": np.arange(train_count), "test": np.arange(train_count, len(y))}
        return Pool(y.numpy(), ids, given)

    def origin(self) -> list[str]:
        return [
            f"Folder: {self.raw}",
            f"Layout: {self.source.__name__}, with its official test set",
        ]

    def samples(self, split: str) -> Samples:
        x, y, _ = self.all_samples
        indices = self.splits[split]
        device = device_of(self) if self.num_workers == 0 else "cpu"
        return Samples(x[indices].to(device), y[indices].to(device), self.to_input)

    def read(self, path: str) -> Tensor:
        image = open_image(path, SIDE, decoding=self.decoding)
        return to_pixels(image, SIDE, 1, self.crop, self.decoding)
