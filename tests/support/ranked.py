"""Modules for several ranks. Their weights never matter, so each value has a known answer."""

import os
import signal
import time
from pathlib import Path

import pytorch_lightning as pl
import torch
import torchmetrics
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from losslab.errors import Failure

NUMBERS = torch.arange(43.0)


class Stream(IterableDataset):
    def __init__(self, start=0, step=1):
        self.numbers = NUMBERS[start::step]

    def __iter__(self):
        return iter(self.numbers)


class Numbers(pl.LightningModule):
    """Validates on 0 to 42, through six kinds of loader."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.totals = torch.nn.ModuleList(torchmetrics.SumMetric() for _ in range(6))
        self.ranking = torch.nn.ModuleList(torchmetrics.AUROC("binary") for _ in range(6))

    def train_dataloader(self):
        return DataLoader(NUMBERS[:36], 3)

    def val_dataloader(self):
        rank, ranks = self.global_rank, self.trainer.world_size
        return [
            DataLoader(NUMBERS, 4),
            DataLoader(NUMBERS, 64),
            DataLoader(NUMBERS, 4, shuffle=True),
            DataLoader(NUMBERS, 4, sampler=DistributedSampler(NUMBERS, ranks, rank)),
            DataLoader(Stream(), 4),
            DataLoader(Stream(rank, ranks), 4),
        ]

    def test_dataloader(self):
        return DataLoader(NUMBERS, 4)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)

    def training_step(self, x):
        self.log("train_sum", x.sum(), reduce_fx="sum", on_epoch=True, on_step=False)
        self.log("train_max", x.max(), reduce_fx="max", on_epoch=True, on_step=False)
        return self.weight * x.mean()

    def validation_step(self, x, batch_idx, dataloader_idx=0, stage="val"):
        self.log(f"{stage}_loss", x.mean())
        self.log(f"{stage}_synced", x.mean(), sync_dist=True)
        self.log(f"{stage}_sum", x.sum(), reduce_fx="sum")
        self.log(f"{stage}_synced_sum", x.sum(), reduce_fx="sum", sync_dist=True)
        self.log(f"{stage}_max", x.max(), reduce_fx="max")
        if 5 in x:  # in one rank's batch alone
            self.log(f"{stage}_rare", 5.0)
        self.totals[dataloader_idx].update(x)
        self.ranking[dataloader_idx].update(x / 43, (x % 3 == 1).long())
        self.log(f"{stage}_total", self.totals[dataloader_idx])
        self.log(f"{stage}_auroc", self.ranking[dataloader_idx])

    def test_step(self, x, batch_idx):
        with Path(f"tested-{self.global_rank}").open("a") as file:
            print(*x.int().tolist(), file=file)
        self.validation_step(x, batch_idx, stage="test")

    def on_fit_end(self):
        time.sleep(self.global_rank)
        Path(f"ended-{self.global_rank}").touch()


class OneLoader(Numbers):
    def val_dataloader(self):
        return DataLoader(NUMBERS, 4)


class Talks(OneLoader):
    def __init__(self):
        super().__init__()
        self.loose = {"val": torchmetrics.SumMetric(), "test": torchmetrics.SumMetric()}

    def on_validation_epoch_end(self):
        self.log("val_loose", self.loose["val"].compute())
        self.loose["val"].reset()

    def validation_step(self, x, batch_idx, stage="val"):
        self.all_gather(x)
        self.loose[stage].update(x)
        super().validation_step(x, batch_idx, stage=stage)


class Keeps(OneLoader):
    def __init__(self):
        super().__init__()
        self.late, self.logged = torchmetrics.SumMetric(), torchmetrics.SumMetric()

    def on_validation_epoch_start(self):
        self.outputs, self.count = [], 0

    def validation_step(self, x, batch_idx, stage="val"):
        self.outputs.append(x)
        self.count += len(x)
        super().validation_step(x, batch_idx, stage=stage)

    def on_validation_epoch_end(self):
        outputs = torch.cat(self.outputs)
        self.log("val_median", outputs.median())
        self.log("val_fifth", outputs[5])
        self.log("val_count", float(self.count), reduce_fx="sum", sync_dist=True)
        self.log("val_gathered", self.all_gather(outputs).sum())
        self.log("val_computed", self.totals[0].compute())
        self.late.reset()
        for name, metric in (("late", self.late), ("fresh", torchmetrics.SumMetric())):
            metric.update(outputs)
            self.log(f"val_{name}", metric.compute())
        self.logged.update(outputs)
        self.log("val_logged", self.logged)


class Dies(OneLoader):
    def __init__(self, how):
        super().__init__()
        self.how = how

    def training_step(self, x):
        if self.global_step == 3 and self.global_rank == 1:
            if self.how == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            raise Failure("cannot read the picture 17.png")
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

    def validation_step(self, x, batch_idx, stage="val"):
        self.log(f"{stage}/loss", self.training_step(x))
