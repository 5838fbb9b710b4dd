"""A text file as windows of characters."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from losslab.data.batches import Batch, Samples, batches
from losslab.data.info import DataInfo
from losslab.errors import Failure, require

MAX_MEGABYTES = 500
MAX_CHARACTERS = 20_000  # distinct ones
MAX_WINDOWS = 1_000_000  # in an epoch, which is shuffled as a list
NO_TARGET = -100  # cross-entropy ignores it


def read_text(path: Path) -> str:
    require(path.is_file(), f"{path} is not a file")
    require(path.stat().st_size <= MAX_MEGABYTES * 10**6, f"{path} is over {MAX_MEGABYTES} MB")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Failure(f"{path} is not UTF-8 text") from None
    if "\0" in text:
        raise Failure(f"{path} is not UTF-8 text: it holds zero bytes")
    return text


class Windows(Samples):
    """Windows of the text as inputs, and the same windows one character later as targets."""

    def __init__(self, tokens: Tensor, context: int, stride: int) -> None:
        windows = tokens.unfold(0, context + 1, stride)  # a view: (windows, context + 1)
        super().__init__(windows[:, :-1], windows[:, 1:])

    def gather(self, indices: list[int]) -> Batch:
        # Padding is NO_TARGET in the inputs too, where any character will do.
        return self.x[indices].long().clamp(min=0), self.y[indices].long()


class TextData(LightningDataModule):
    """The characters of one text file. Its last tenth is for validation."""

    def __init__(self, file: str, context: int = 64, batch_size: int = 12) -> None:
        super().__init__()
        require(context >= 1, "data.context must be 1 or more")
        require(batch_size >= 1, "data.batch_size must be 1 or more")
        text, shortest = read_text(Path(file)), 10 * (context + 1)
        too_short = (
            f"{file} has {len(text)} characters, and data.context={context} needs {shortest}"
        )
        require(len(text) >= shortest, too_short)
        codes = np.frombuffer(text.encode("utf-32-le"), dtype=np.uint32)
        present = np.zeros(codes.max() + 1, dtype=bool)
        present[codes] = True
        self.classes = [chr(code) for code in present.nonzero()[0]]
        many = f"{file} has {len(self.classes)} different characters, over {MAX_CHARACTERS}"
        require(len(self.classes) <= MAX_CHARACTERS, many)
        tokens = torch.from_numpy((present.cumsum() - 1).astype(np.int16)[codes])
        self.train, self.val = tokens.tensor_split([len(tokens) * 9 // 10])
        self.input_shape, self.batch_size = [context], batch_size
        self.fingerprint = hashlib.sha256(codes.data).hexdigest()

    def losslab_info(self) -> DataInfo:
        return DataInfo(self.input_shape, self.classes, fingerprint=self.fingerprint)

    def train_dataloader(self) -> Any:
        windows = Windows(self.train, self.input_shape[0], 1 + len(self.train) // MAX_WINDOWS)
        return batches(windows, self.batch_size, shuffle=True)

    def val_dataloader(self) -> Any:
        """Windows side by side, the last one padded, so that each character is predicted once."""
        [context] = self.input_shape
        padding = self.val.new_full([(1 - len(self.val)) % context], NO_TARGET)
        return batches(
            Windows(torch.cat([self.val, padding]), context, context), 4 * self.batch_size
        )
