"""Modules for several ranks. Their weights never matter, so each value has a known answer."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import pytorch_lightning as pl
import torch
import torchmetrics
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, IterableDataset

from losslab.data.batches import Samples, batches
from losslab.errors import Failure
from losslab.models import Regressor

NUMBERS = torch.arange(43.0)


class Stream(IterableDataset):
    def __init__(self, start=0, step=1):
        self.numbers = NUMBERS[start::step]

    def __iter__(self):
        return iter(self.numbers)


class Numbers(pl.LightningModule):
    """Validates on 0 to 42 through our loaders. In batches of 7, one shard is a batch short."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.totals = torch.nn.ModuleList(torchmetrics.SumMetric() for _ in range(2))
        self.ranking = torch.nn.ModuleList(torchmetrics.AUROC("binary") for _ in range(2))

    def train_dataloader(self):
        return DataLoader(NUMBERS[:36], 3)

    def val_dataloader(self):
        return [batches(Samples(NUMBERS, NUMBERS), size) for size in (7, 64)]

    def test_dataloader(self):
        return batches(Samples(NUMBERS, NUMBERS), 7)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)

    def training_step(self, x):
        self.log("train_sum", x.sum(), reduce_fx="sum", on_epoch=True, on_step=False)
        self.log("train_max", x.max(), reduce_fx="max", on_epoch=True, on_step=False)
        return self.weight * x.mean()

    def validation_step(self, batch, batch_idx, dataloader_idx=0, stage="val"):
        x, _ = batch
        self.all_gather(x[0])  # This hangs unless all ranks have equally many batches.
        self.log(f"{stage}_loss", x.mean())
        self.log(f"{stage}_synced", x.mean(), sync_dist=True)
        self.log(f"{stage}_sum", x.sum(), reduce_fx="sum")
        self.log(f"{stage}_synced_sum", x.sum(), reduce_fx="sum", sync_dist=True)
        self.log(f"{stage}_max", x.max(), reduce_fx="max")
        if 5 in x:  # Only one rank has this sample.
            self.log(f"{stage}_rare", 5.0)
        self.totals[dataloader_idx].update(x)
        self.ranking[dataloader_idx].update(x / 43, (x % 3 == 1).long())
        self.log(f"{stage}_total", self.totals[dataloader_idx])
        self.log(f"{stage}_auroc", self.ranking[dataloader_idx])

    def test_step(self, batch, batch_idx):
        with Path(f"tested-{self.global_rank}").open("a") as file:
            print(*batch[0].int().tolist(), file=file)
        self.validation_step(batch, batch_idx, stage="test")

    def on_fit_end(self):
        time.sleep(self.global_rank)
        Path(f"ended-{self.global_rank}").touch()


class OneLoader(Numbers):
    val_dataloader = Numbers.test_dataloader


class MeanOfTargets(Regressor):
    train_dataloader = val_dataloader = test_dataloader = Numbers.test_dataloader

    def __init__(self):
        super().__init__([1])
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def forward(self, x):
        return 0 * self.weight * x

    def score(self, output, target):
        return {"loss": (output + target).mean()} | ({"rare": 5.0} if 5 in target else {})

    def on_train_end(self):
        Path(f"saw-{self.global_rank}").write_text(
            str(float(self.trainer.callback_metrics["val/loss"]))
        )


class AsInTutorials(pl.LightningModule):
    """Gathers, reduces and stops early in the usual ways, and writes down all that it can read."""

    def __init__(self, weights=None):
        super().__init__()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(1, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 1)
        )
        self.total, self.notes = torchmetrics.SumMetric(), [repr(weights)]

    def train_dataloader(self):
        return DataLoader(NUMBERS[:36], 3, shuffle=True)

    def val_dataloader(self):
        return DataLoader(NUMBERS, 4)

    def configure_callbacks(self):
        return [pl.callbacks.EarlyStopping("train_loss", patience=2)]

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
        return [optimizer], [{"scheduler": plateau, "monitor": "val_loss"}]

    def loss(self, x):
        return (self.net(x[:, None])[:, 0] - x.sin()).square().mean()

    def training_step(self, x):
        self.log("train_loss", loss := self.loss(x), sync_dist=True)
        return loss

    def on_validation_epoch_start(self):
        self.outputs = []

    def validation_step(self, x, batch_idx):
        self.outputs.append(self.loss(x))
        self.total.update(x)
        self.log("val_total", self.total)
        self.log("val_own", x.mean())
        self.notes.append([batch_idx, x.tolist()])

    def on_validation_epoch_end(self):
        mean = torch.stack(self.outputs).mean()
        self.log("val_loss", self.all_gather(mean).sum() / self.trainer.world_size)
        count = torch.tensor(float(len(self.outputs)))
        torch.distributed.all_reduce(count)
        self.log("val_batches", count)

    def on_train_epoch_end(self):
        logged = self.trainer.callback_metrics
        self.notes.append({name: float(logged[name]) for name in sorted(logged) if "/" not in name})

    def on_fit_end(self):
        weights = [each.tolist() for each in self.state_dict().values()]
        Path(f"notes-{self.global_rank}.json").write_text(json.dumps([self.notes, weights]))


class Dies(OneLoader):
    def __init__(self, how):
        super().__init__()
        self.how = how

    def training_step(self, x):
        if self.global_step == 3 and self.global_rank == 1:
            if self.how == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            raise Failure("cannot read the image 17.png")
        if self.global_step == 3 and self.how == "while rank 0 is busy":
            time.sleep(250)
        return super().training_step(x)


class SameStream(OneLoader):
    def train_dataloader(self):
        return DataLoader(Stream(), 8)


class Sharded(OneLoader):
    def __init__(self):
        super().__init__()
        del self.weight
        layers = [torch.nn.Linear(1, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 2)]
        self.net = torch.nn.Sequential(*layers)

    def configure_model(self):
        if self.device_mesh is not None:
            for part in (self.net[0], self.net):
                fully_shard(part, mesh=self.device_mesh["data_parallel"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)

    def training_step(self, x):
        return (self.net(x[:, None]) - 1).square().mean()

    def validation_step(self, batch, batch_idx, stage="val"):
        self.log(f"{stage}/loss", self.training_step(batch[0]))


if __name__ == "__main__":  # Trains `AsInTutorials` under a stock Trainer with this many ranks.
    pl.seed_everything(0)
    module = AsInTutorials({1: 5.0})
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = pl.Trainer(accelerator="cpu", devices=int(sys.argv[1]), max_epochs=6, **quiet)
    pl.seed_everything(0)
    trainer.fit(module)
