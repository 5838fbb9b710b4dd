"""Data, modules and callbacks as people write them for plain Lightning."""

import random
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
import torchmetrics
from pytorch_lightning.plugins.io import TorchCheckpointIO
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, default_collate
from toy import table

from losslab.data.batches import Samples, batches
from losslab.models import Classifier

COUNT, BATCH = 22, 4  # six batches, of which the last is short


def jitter(x):
    return x + 0.1 * (torch.rand(x.shape) + float(np.random.rand()) + random.random())


class Augmented(Dataset):
    def __init__(self):
        self.x, self.y = table(COUNT, 0)
        self.generator = np.random.default_rng(0)

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        return jitter(self.x[index]) + self.generator.random(), self.y[index]


class Stream(IterableDataset):
    """Counts its passes, and shuffles each with the generator that dropout uses too."""

    def __init__(self, endless=False):
        self.endless, self.passes = endless, 0

    def __iter__(self):
        x, y = table(COUNT, 0)
        while True:
            self.passes += 1
            yield from ((x[i] + 0.01 * self.passes, y[i]) for i in torch.randperm(COUNT))
            if not self.endless:
                return


class Overstated(Stream):
    def __len__(self):
        return 100


class Stateful:
    def __init__(self):
        self.epoch, self.at = 0, 0

    def __iter__(self):
        x, y = table(COUNT, self.epoch)
        while self.at < COUNT:
            self.at += BATCH
            yield x[self.at - BATCH : self.at], y[self.at - BATCH : self.at]
        self.epoch, self.at = self.epoch + 1, 0

    def state_dict(self):
        return {"place": np.array([self.epoch, self.at])}

    def load_state_dict(self, state):
        (self.epoch, self.at), self.restored = state["place"].tolist(), True


class SizedStateful(Stateful):
    """Lightning stops at its length, so it never gets to its own end."""

    restored = False

    def __iter__(self):
        if not self.restored:
            self.epoch, self.at = self.epoch + 1, 0
        self.restored = False
        yield from super().__iter__()

    def __len__(self):
        return 6


def as_dict(samples):
    return dict(zip("xy", default_collate(samples), strict=True))


def plain(count, seed, **options):
    return DataLoader(TensorDataset(*table(count, seed)), BATCH, **options)


WORKERS = {"num_workers": 2, "multiprocessing_context": "fork"}
LOADERS = {
    "shuffled": lambda: plain(COUNT, 0, shuffle=True),
    "generator": lambda: plain(COUNT, 0, shuffle=True, generator=torch.Generator().manual_seed(1)),
    "dicts": lambda: plain(COUNT, 0, shuffle=True, collate_fn=as_dict),
    "augmented": lambda: DataLoader(Augmented(), BATCH, True),
    "workers": lambda: DataLoader(Augmented(), BATCH, True, **WORKERS),
    "persistent": lambda: DataLoader(Augmented(), BATCH, True, persistent_workers=True, **WORKERS),
    "ours": lambda: batches(Samples(*table(COUNT, 0), jitter), BATCH, True),
    "our_workers": lambda: batches(Samples(*table(COUNT, 0), jitter), BATCH, True, workers=1),
    "stream": lambda: DataLoader(Stream(), BATCH),
    "endless": lambda: DataLoader(Stream(endless=True), BATCH),
    "overstated": lambda: DataLoader(Overstated(), BATCH),
    "stateful": Stateful,
    "two_train": lambda: [plain(COUNT, 0, shuffle=True), plain(7, 4, shuffle=True)],
    "sized_stateful": SizedStateful,
    "two_val": lambda: plain(COUNT, 0, shuffle=True),
}


class Data(pl.LightningDataModule):
    def __init__(self, kind="shuffled"):
        super().__init__()
        self.save_hyperparameters()
        self.kind = kind

    def train_dataloader(self):
        if self.kind == "by_epoch":
            return plain(COUNT, self.trainer.current_epoch)
        return LOADERS[self.kind]()

    def val_dataloader(self):
        if self.kind == "persistent":
            return plain(11, 1, persistent_workers=True, **WORKERS)
        return [plain(11, 1), plain(5, 2)] if self.kind == "two_val" else plain(11, 1)

    def test_dataloader(self):
        return plain(7, 3)


class LateClasses(pl.LightningDataModule):
    def setup(self, stage):
        x, y = table(COUNT, 0)
        self.samples = Samples(x, (y[:, 0] > 0.5).long())
        self.classes, self.input_shape, self.columns = ["low", "high"], (2,), ["a", "b"]

    def to_input(self, x):
        return x

    def train_dataloader(self):
        return batches(self.samples, BATCH)

    def val_dataloader(self):
        return [self.train_dataloader(), batches(self.samples, 7)]

    test_dataloader = train_dataloader


class LazyClassifier(Classifier):
    def __init__(self, input_shape, num_classes, optimizer=None):
        super().__init__(input_shape, optimizer)
        self.net = nn.LazyLinear(num_classes)


class Module(pl.LightningModule):
    names = ("train/loss", "val/loss")

    def __init__(self, lr=0.02):
        super().__init__()
        self.lr = lr
        self.build()

    def build(self):
        self.backbone = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Dropout(0.2))
        self.head = nn.Linear(8, 1)

    def forward(self, x):
        return self.head(self.backbone(x))

    def loss(self, batch):
        if isinstance(batch, list) and isinstance(batch[0], list):
            return sum(map(self.loss, batch))
        x, y = batch.values() if isinstance(batch, dict) else batch
        return F.mse_loss(self(x), y)

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        self.log(self.names[0], loss, on_step=True, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log(self.names[1], self.loss(batch))

    def test_step(self, batch, batch_idx):
        self.log("test/loss", self.loss(batch))

    def configure_optimizers(self):
        return torch.optim.Adam([w for w in self.parameters() if w.requires_grad], self.lr)


class Underscores(Module):
    names = ("train_loss", "val_loss")


class BareLoss(Module):
    names = ("loss", "valid_loss")


class Reductions(Module):
    def training_step(self, batch, batch_idx):
        options = {"on_step": False, "on_epoch": True}
        self.log("weighted", float(batch_idx), batch_size=1 + batch_idx**2, **options)
        for reduction in ("sum", "max", "min"):
            self.log(reduction, batch[1].mean(), reduce_fx=reduction, **options)
        if batch_idx in (0, 3):
            self.log("sometimes", float(batch_idx), on_step=True, on_epoch=True)
        return super().training_step(batch, batch_idx)


class MetricObjects(Module):
    def build(self):
        super().build()
        self.r2, self.mean, self.best = (
            torchmetrics.R2Score(),
            torchmetrics.MeanMetric(),
            torchmetrics.MinMetric(),
        )

    def on_train_start(self):
        self.best.reset()

    def training_step(self, batch, batch_idx):
        self.r2.update(self(batch[0]), batch[1])
        self.log("r2", self.r2, on_step=False, on_epoch=True)
        return super().training_step(batch, batch_idx)

    def validation_step(self, batch, batch_idx):
        self.mean(self.loss(batch))
        self.log("val/loss", self.mean)

    def on_validation_epoch_end(self):
        self.log("val/best", self.best(self.mean.compute()) * 0 + self.best.compute())


class Composed(Module):
    def __init__(self, net, optimizer):
        super(Module, self).__init__()
        self.save_hyperparameters(logger=False)
        self.backbone, self.head = nn.Identity(), net

    def configure_optimizers(self):
        return self.hparams.optimizer(params=self.parameters())


class Configured(Module):
    def build(self):
        self.head = None

    def configure_model(self):
        if self.head is None:
            super().build()


class BuiltInSetup(Module):
    def build(self):
        pass

    def setup(self, stage):
        super().build()  # anew for the test, too


class Lazy(Module):
    def build(self):
        self.backbone, self.head = nn.Identity(), nn.LazyLinear(1)


class Normed(Module):
    def build(self):
        super().build()
        self.backbone.insert(1, nn.BatchNorm1d(8))


class Masked(Module):
    def build(self):
        super().build()
        self.mask = nn.Parameter(torch.full((2, 2), -torch.inf).triu(1), requires_grad=False)

    def on_fit_end(self):
        if keeper := self.trainer.checkpoint_callback:
            assert Path(keeper.best_model_path).name == "best.ckpt" and keeper.best_model_score > 0


class Skips(Module):
    def training_step(self, batch, batch_idx):
        loss = self.loss(batch) * (float("nan") if batch_idx == 2 else 1)
        self.log("train/loss", loss)
        return loss if loss.isfinite() else None


class Schedulers(Module):
    def configure_optimizers(self):
        groups = [
            {"params": self.backbone.parameters(), "lr": 0.01},
            {"params": self.head.parameters()},
        ]
        optimizer, kinds = torch.optim.SGD(groups, 0.1, 0.9), torch.optim.lr_scheduler
        plateau = kinds.ReduceLROnPlateau(optimizer, "max", 0.5, patience=0)
        by_step = {
            "scheduler": kinds.ExponentialLR(optimizer, np.float64(0.95)),
            "interval": "step",
        }
        watching = {"scheduler": plateau, "monitor": "train/loss"}
        return [optimizer], [by_step, kinds.StepLR(optimizer, 1, 0.8), watching]


class EpochHooks(Module):
    def build(self):
        super().build()
        self.register_buffer("scale", torch.ones(()))

    def on_train_epoch_start(self):
        self.scale *= 0.9
        self.power = self.current_epoch + 1
        if self.current_epoch == 1:
            self.head.requires_grad_(False)

    def training_step(self, batch, batch_idx):
        return super().training_step(batch, batch_idx) * self.scale**self.power

    def on_train_epoch_end(self):
        self.log("scale", self.scale)


class Gan(Module):
    def build(self):
        self.automatic_optimization = False
        self.head, self.critic = nn.Linear(2, 2), nn.Linear(2, 1)

    def training_step(self, batch, batch_idx):
        fake = self.head(torch.randn_like(batch[0]))
        losses = {"g_loss": lambda: F.softplus(-self.critic(fake)).mean()}
        losses["d_loss"] = lambda: F.softplus(
            self.critic(fake.detach()) - self.critic(batch[0])
        ).mean()
        for optimizer, (name, compute) in zip(self.optimizers(), losses.items(), strict=True):
            self.manual_backward(loss := compute())
            self.log(name, loss, on_step=True, on_epoch=True)
            if batch_idx % 2:
                optimizer.step()
                optimizer.zero_grad()

    validation_step, test_step = pl.LightningModule.validation_step, pl.LightningModule.test_step

    def configure_optimizers(self):
        return [torch.optim.Adam(each.parameters(), 0.01) for each in (self.head, self.critic)]


class Kill(pl.Callback):
    """Fails before the batches with these numbers, counted over the run, and once for each."""

    def __init__(self, before):
        self.before = before

    def on_train_batch_start(self, trainer, *_):
        number = trainer.fit_loop.total_batch_idx
        done = Path(f"killed before {number}")
        if number in self.before and trainer.is_global_zero and not done.exists():
            done.touch()
            raise OSError("the kill that the test asked for")


class Wrapping(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        torch.save({"wrapped": checkpoint}, path)

    def load_checkpoint(self, path, *args, **kwargs):
        return torch.load(path)["wrapped"]


class StopsOnTrainLoss(Underscores):
    """Its callback and its scheduler both read the last batch's loss, as Lightning leaves it."""

    def configure_callbacks(self):
        return [pl.callbacks.EarlyStopping("train_loss", patience=2)]

    def training_step(self, batch, batch_idx):
        self.log("train_loss", loss := self.loss(batch))
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.3)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
        return [optimizer], [{"scheduler": plateau, "monitor": "train_loss"}]


class ClashingNames(Module):
    def training_step(self, batch, batch_idx):
        self.log_dict({"score": 1.0, "epoch": 7.0})
        return super().training_step(batch, batch_idx)

    def validation_step(self, batch, batch_idx):
        self.log_dict({"val_loss": 1.0, "lr": 2.0, "per_epoch": 3.0, "per": 4.0, "score": 5.0})

    def test_step(self, batch, batch_idx):
        self.log("score", 6.0)


class TrainingMetrics(Module):
    """Feeds each step's number to three kinds of torchmetric."""

    def build(self):
        super().build()
        self.total, self.peak = torchmetrics.SumMetric(), torchmetrics.MaxMetric()
        self.f1, self.auroc = torchmetrics.F1Score("binary"), torchmetrics.AUROC("binary")

    def training_step(self, batch, batch_idx):
        step = self.global_step
        self.total(float(step))
        self.peak.update(float(step))
        self.f1(torch.tensor([step % 4 < 2]), torch.tensor([step % 4 == 0]))
        self.auroc.update(torch.tensor([step / 100]), torch.tensor([step % 2]))
        metrics = {name: getattr(self, name) for name in ("total", "peak", "f1", "auroc")}
        self.log_dict(metrics, on_step=False, on_epoch=True)
        return super().training_step(batch, batch_idx)


class OwnAttributes(Data):
    classes, input_shape, columns = 10, 784, "all"
    targets, fingerprint, fitted = torch.zeros(3), object(), True
    has_test_set = splittable = False


class Denormals(Module):
    def validation_step(self, batch, batch_idx):
        tiny = torch.full((100_000,), 1e-39)  # So many that all of torch's threads get some.
        self.log("val/loss", (tiny * 2 == 0).float().mean())


class AwkwardMetrics(Module):
    """A metric that is reset inside the epoch, a composed one, a collection, and a late one."""

    def build(self):
        super().build()
        self.total, self.late, self.r2 = (
            torchmetrics.SumMetric(),
            torchmetrics.SumMetric(),
            torchmetrics.R2Score(),
        )
        self.error = 1 - torchmetrics.F1Score("binary")
        self.pair = torchmetrics.MetricCollection(
            {
                "mcc": torchmetrics.MatthewsCorrCoef("binary"),
                "kappa": torchmetrics.CohenKappa("binary"),
            }
        )

    def training_step(self, batch, batch_idx):
        step, (x, y) = self.global_step, batch
        if step % 3 == 0:
            self.total.reset()
        self.total.update(float(step))
        self.late.update(1.0)
        self.r2.update(x[:1, 0], y[:1, 0])
        self.error(torch.tensor([batch_idx < 2]), torch.tensor([batch_idx == 0]))
        self.pair.update(x[:, 0] > 0.5, y[:, 0] > 0.5)
        metrics = {"total": self.total, "error": self.error, "r2": self.r2}
        self.log_dict(metrics | dict(self.pair.items()), on_step=False, on_epoch=True)
        return super().training_step(batch, batch_idx)

    def on_train_epoch_end(self):
        self.log("late", self.late)
