"""What image data sets share: sizes, splits, folds and preprocessing."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from pytorch_lightning import LightningDataModule
from torch import Tensor

from losslab.data.batches import Samples, batches
from losslab.data.pictures import open_picture, to_pixels
from losslab.data.splits import count, take_fold
from losslab.errors import require


class ImageData(LightningDataModule):
    """A subclass gives `classes` and `samples`."""

    def __init__(
        self,
        size: int = 28,
        channels: Literal[1, 3] = 1,
        batch_size: int = 32,
        num_workers: int = 0,
        train_size: int | float | None = None,
        val_size: int | float = 0.1,
        split_seed: int = 0,
        folds: int | None = None,
        fold: int | None = None,
    ) -> None:
        super().__init__()
        require(batch_size >= 1, f"data.batch_size must be 1 or more, not {batch_size}")
        require(num_workers >= 0, "data.num_workers must be 0 or more")
        require(1 <= size <= 4096, "data.size must be from 1 to 4096")
        require((folds is None) == (fold is None), "data.folds and data.fold go together")
        if folds is not None:
            require(folds >= 2, "data.folds must be 2 or more")
            require(fold in range(folds), f"data.fold must be from 0 to {folds - 1}")
        self.size, self.channels, self.input_shape = size, channels, [channels, size, size]
        self.batch_size, self.num_workers = batch_size, num_workers
        self.train_size, self.val_size, self.split_seed = train_size, val_size, split_seed
        self.folds, self.fold = folds, fold

    def samples(self, split: str) -> Samples:
        raise NotImplementedError

    def split(self, order: Tensor, total: int, val: Tensor | None = None) -> dict[str, Tensor]:
        """Train and val indices from shuffled `order`, where `val` is not given ready-made."""
        if self.folds is not None and self.fold is not None:
            order = order if val is None else torch.cat([order, val])
            order, val = take_fold(order, self.folds, self.fold)
        elif val is None:
            held_out = count("val_size", self.val_size, total)
            val, order = order[:held_out], order[held_out:]
        if self.train_size is not None:
            order = order[: count("train_size", self.train_size, len(order))]
        return {"train": order, "val": val}

    def read(self, path: str) -> Tensor:
        """A picture file as uint8 pixels, for `to_input`."""
        return to_pixels(open_picture(path, self.size), self.size, self.channels)

    def to_input(self, pixels: Tensor) -> Tensor:
        """A batch of uint8 pictures as the model takes it, in training and in `predict`."""
        x = pixels / 255
        if x.shape[-1] != self.size:
            x = F.interpolate(x, self.size, mode="bilinear", antialias=x.shape[-1] > self.size)
        return x if x.shape[1] == self.channels else x.repeat(1, self.channels, 1, 1)

    def loader(self, split: str) -> Any:
        samples = self.samples(split)
        require(
            len(samples) or split != "train",
            "data.val_size or data.train_size leaves no training data",
        )
        return batches(samples, self.batch_size, split == "train", self.num_workers)

    def train_dataloader(self) -> Any:
        return self.loader("train")

    def val_dataloader(self) -> Any:
        return self.loader("val")

    def test_dataloader(self) -> Any:
        return self.loader("test")
