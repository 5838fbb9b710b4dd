"""A base class for data that is small enough to train on as one batch."""

from dataclasses import replace

from pytorch_lightning import LightningDataModule
from torch import Tensor

from losslab.data.batches import Batch, FullBatch, device_of
from losslab.data.info import DataInfo
from losslab.errors import require


class FullBatchData(LightningDataModule):
    """Named numeric inputs and one target, small enough to train on as a single batch."""

    def __init__(
        self, columns: list[str], splits: dict[str, Batch], steps_per_epoch: int = 1
    ) -> None:
        super().__init__()
        require(steps_per_epoch >= 1, "data.steps_per_epoch must be 1 or more")
        self.columns, self.input_shape = columns, [len(columns)]
        self.splits, self.steps_per_epoch = splits, steps_per_epoch

    def losslab_info(self) -> DataInfo:
        return replace(DataInfo.from_attributes(self), splittable=False)

    def to_input(self, x: Tensor) -> Tensor:
        return x

    def loader(self, split: str, times: int = 1) -> FullBatch:
        x, y = self.splits[split]
        return FullBatch(x.to(device_of(self)), y.to(device_of(self)), times)

    def train_dataloader(self) -> FullBatch:
        return self.loader("train", self.steps_per_epoch)

    def val_dataloader(self) -> FullBatch:
        return self.loader("val")

    def test_dataloader(self) -> FullBatch:
        return self.loader("test")
