"""usage: stock_lightning.py fence | (mnist|lenet|mlp) DATA_DIR BATCH_SIZE EPOCHS"""

import sys

import networks
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, random_split
from torchmetrics import Accuracy
from torchvision import datasets, transforms


class Model(pl.LightningModule):
    def __init__(self, net, loss, optimizer):
        super().__init__()
        self.net, self.loss, self.optimizer = net, loss, optimizer
        self.accuracy = torch.nn.ModuleDict(
            {f"{stage}_acc": Accuracy("multiclass", num_classes=10) for stage in STAGES}
        )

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


STAGES = ("train", "val", "test")
pl.seed_everything(0)
if sys.argv[1] == "fence":
    train, val, test = networks.fence_points()
    loaders = [DataLoader(each, batch_size=None) for each in ([train] * 100, [val], [test])]
    model, epochs = Model(networks.fence(), F.mse_loss, torch.optim.AdamW), 200
else:
    name, root, batch_size, epochs = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
    full = datasets.MNIST(root, transform=transforms.ToTensor())
    test = datasets.MNIST(root, train=False, transform=transforms.ToTensor())
    train, val = random_split(full, [55_000, 5_000])
    loaders = [DataLoader(each, batch_size, shuffle=each is train) for each in (train, val, test)]
    model = Model(getattr(networks, name)(), F.cross_entropy, torch.optim.Adam)

trainer = pl.Trainer(max_epochs=epochs, devices=1)
trainer.fit(model, loaders[0], loaders[1])
for name, value in trainer.test(model, loaders[2], verbose=False)[0].items():
    print(name, value)
