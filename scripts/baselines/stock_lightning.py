"""Baseline: the benchmark's networks in Lightning, without losslab.

usage: stock_lightning.py fence | (mnist|lenet|mlp) DATA_DIR BATCH_SIZE EPOCHS
"""

import sys

import networks
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, random_split
from torchmetrics import Accuracy
from torchvision import datasets, transforms

STAGES = ("train", "val", "test")


class Model(pl.LightningModule):
    """A module with its own data loaders, so that `losslab train data=none` can run it too."""

    def __init__(self, name, root=None, batch_size=None):
        super().__init__()
        self.net = getattr(networks, name)()
        if name == "fence":
            train, val, test = networks.fence_points()
            self.loaders = [DataLoader(each, None) for each in ([train] * 100, [val], [test])]
            self.loss, self.optimizer = F.mse_loss, torch.optim.AdamW
        else:
            full = datasets.MNIST(root, transform=transforms.ToTensor())
            test = datasets.MNIST(root, train=False, transform=transforms.ToTensor())
            train, val = random_split(full, [55_000, 5_000])
            self.loaders = [
                DataLoader(each, batch_size, each is train) for each in (train, val, test)
            ]
            self.loss, self.optimizer = F.cross_entropy, torch.optim.Adam
        self.accuracy = torch.nn.ModuleDict(
            {f"{stage}_acc": Accuracy("multiclass", num_classes=10) for stage in STAGES}
        )

    def train_dataloader(self):
        return self.loaders[0]

    def val_dataloader(self):
        return self.loaders[1]

    def test_dataloader(self):
        return self.loaders[2]

    def step(self, batch, stage):
        x, y = batch
        output = self.net(x)
        loss = self.loss(output, y)
        self.log(f"{stage}/loss", loss, on_step=False, on_epoch=True)
        if self.loss is F.cross_entropy:
            self.accuracy[f"{stage}_acc"].update(output, y)
            self.log(f"{stage}/acc", self.accuracy[f"{stage}_acc"], on_step=False, on_epoch=True)
        return loss

    def training_step(self, batch):
        return self.step(batch, "train")

    def validation_step(self, batch):
        self.step(batch, "val")

    def test_step(self, batch):
        self.step(batch, "test")

    def configure_optimizers(self):
        return self.optimizer(self.parameters(), lr=0.001)


if __name__ == "__main__":
    pl.seed_everything(0)
    if sys.argv[1] == "fence":
        model, epochs = Model("fence"), 200
    else:
        model, epochs = Model(sys.argv[1], sys.argv[2], int(sys.argv[3])), int(sys.argv[4])
    trainer = pl.Trainer(max_epochs=epochs, devices=1)
    trainer.fit(model)
    for name, value in trainer.test(model, verbose=False)[0].items():
        print(name, value)
