"""What image data sets share: sizes, augmentation, workers and preprocessing."""

import copy
import math
import os
import textwrap
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from losslab.data.batches import START_METHOD, Samples, batches
from losslab.data.info import DataInfo
from losslab.data.splits import SplitData
from losslab.errors import require
from losslab.images.decoding import DECODING, open_image, to_pixels

MAX_WORKERS = 16


class ImageData(SplitData):
    """The base class of image data. A subclass defines `classes` and `samples`."""

    def __init__(
        self,
        size: int = 28,
        channels: Literal[1, 3] = 1,
        batch_size: int = 32,
        num_workers: int | None = 0,
        augment: Callable[[Tensor], Tensor] | None = None,
        drop_lone: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        require(batch_size >= 1, f"data.batch_size must be 1 or more, not {batch_size}")
        require((num_workers or 0) >= 0, "data.num_workers must be 0 or more")
        require(1 <= size <= 4096, "data.size must be from 1 to 4096")
        self.drop_lone = drop_lone
        self.size, self.channels, self.input_shape = size, channels, [channels, size, size]
        self.batch_size, self.num_workers, self.augment = batch_size, num_workers, augment

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the Trainer, which cannot be pickled for loader workers that are spawned."""
        return vars(self) | {"trainer": None}

    def samples(self, split: str) -> Samples:
        raise NotImplementedError

    @property
    def decoding(self) -> int:
        """The version of the decoding rules. A run keeps the one that it was trained with."""
        return (self.seen.fitted or {}).get("decoding", 1) if self.seen.is_own else DECODING

    def losslab_info(self) -> DataInfo:
        return replace(super().losslab_info(), fitted={"decoding": self.decoding})

    def describe(self) -> list[str]:
        """Lines that say how the data was read. The last ones are the classes, one to a line."""
        if not (pool := self.pool):
            return []
        shape = f"{self.size} x {self.size} px, {'grey' if self.channels == 1 else 'RGB'}"
        copies = len(pool.ids) - len(np.unique(pool.ids))
        summary = f"{len(pool.ids):,} images, read as {shape}; copies of another image: {copies:,}"
        lines = [part for line in (*self.origin(), summary) for part in textwrap.wrap(line, 100)]
        classes = DataInfo.from_attributes(self).classes or []
        counts = np.bincount(pool.labels, minlength=len(classes))
        return lines + [f"  {name!s:.80}: {counts[at]:,}" for at, name in enumerate(classes)]

    def origin(self) -> list[str]:
        """The first lines of `describe`, which say where the images come from."""
        return []

    def read(self, path: str) -> Tensor:
        """An image file as uint8 pixels, for `to_input`."""
        image = open_image(path, self.size, decoding=self.decoding)
        return to_pixels(image, self.size, self.channels, decoding=self.decoding)

    def to_input(self, pixels: Tensor) -> Tensor:
        """A batch of uint8 images as the model takes it, in training and in `predict`."""
        x = pixels.to(torch.get_default_dtype(), copy=True).div_(255)
        if x.shape[-1] != self.size:
            x = F.interpolate(x, self.size, mode="bilinear", antialias=x.shape[-1] > self.size)
        return x if x.shape[1] == self.channels else x.repeat(1, self.channels, 1, 1)

    def cores(self) -> int:
        """The number of CPU cores that this rank may use."""
        count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        ranks = self.trainer.num_devices if self.trainer else 1
        return max(1, min((count or 1) // ranks, MAX_WORKERS))

    def workers_for(self, samples: Samples) -> int:
        if self.num_workers is not None:
            return self.num_workers
        if START_METHOD != "fork":  # Spawned workers import torch anew, and share no images.
            return 0
        return min(self.cores(), math.ceil(len(samples) / self.batch_size))

    def loader(self, split: str) -> Any:
        samples = self.samples(split)
        if split == "train" and self.augment:
            samples = copy.copy(samples)
            samples.transform = partial(augmented, self.augment, samples.transform)
        per_rank = math.ceil(len(samples) / (self.trainer.world_size if self.trainer else 1))
        is_lone = per_rank > self.batch_size and per_rank % self.batch_size == 1
        lone = is_lone and self.drop_lone and split == "train"
        return batches(samples, self.batch_size, split == "train", self.workers_for(samples), lone)


def augmented(
    augment: Callable[[Tensor], Tensor], then: Callable[[Tensor], Tensor], pixels: Tensor
) -> Tensor:
    """Augments each image by itself, as torchvision would change a whole batch in the same way."""
    changed = torch.stack([augment(image) for image in pixels])
    require(
        changed.dtype == pixels.dtype, "augment must leave pixels as uint8: scaling comes after"
    )
    return then(changed)
