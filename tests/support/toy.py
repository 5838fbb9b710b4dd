"""The core's own models and data, so that its tests need no example."""

from pathlib import Path

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from losslab.data.batches import Samples, batches
from losslab.data.full_batch import FullBatchData
from losslab.data.images import ImageData
from losslab.models import Classifier, Regressor


def noisy_images(count, seed):
    """Class k is brighter in row k."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 3
    pixels = torch.randint(0, 200, (count, 1, 8, 8), generator=generator, dtype=torch.uint8)
    pixels[torch.arange(count), 0, labels] += 55
    return pixels, labels


class ToyImages(ImageData):
    classes = ("ant", "bee", "cat")

    def samples(self, split):
        count, seed = {"train": (50, 0), "val": (21, 1), "test": (17, 2)}[split]
        return Samples(*noisy_images(count, seed), self.to_input)


class ToyClassifier(Classifier):
    def __init__(self, input_shape, num_classes, width: int = 4, dropout=0.2, optimizer=None):
        super().__init__(input_shape, optimizer)
        self.net = nn.Sequential(
            *(nn.Conv2d(input_shape[0], width, 3), nn.BatchNorm2d(width), nn.ReLU()),
            *(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(dropout)),
            nn.Linear(width * ((input_shape[1] - 2) // 2) ** 2, num_classes),
        )


class NanGradient(ToyClassifier):
    def forward(self, x):
        return self.net(x) + (0 * self.net(x)).sqrt() * 0


def table(count, seed):
    x = torch.rand(count, 2, generator=torch.Generator().manual_seed(seed))
    return x, x @ torch.tensor([[2.0], [-1.0]])


class ToyTable(FullBatchData):
    def __init__(self):
        splits = {"train": table(30, 0), "val": table(11, 1), "test": table(7, 2)}
        super().__init__(["a", "b"], splits, steps_per_epoch=2)


class ToyRegressor(Regressor):
    def __init__(self, input_shape, optimizer=None):
        super().__init__(input_shape, optimizer)
        self.net = nn.Linear(2, 1)


class OwnTable(pl.LightningDataModule):
    input_shape, columns = (2,), ("a", "b")

    def __init__(self):
        super().__init__()
        x, _ = table(30, 0)
        self.samples = Samples(x, 2 * x)

    def train_dataloader(self):
        return batches(self.samples, 8)

    val_dataloader = train_dataloader


class OwnTableWithToInput(OwnTable):
    def setup(self, stage):
        self.offset = 100
        self.samples = Samples(100 + 100 * self.samples.x, self.samples.y, self.to_input)

    def to_input(self, raw):
        return (raw - self.offset) / 100


class WrongWidth(ToyRegressor):
    def forward(self, x):
        return self.net(x[:, :1])


class TwoOutputs(Regressor):
    def __init__(self, input_shape, optimizer=None):
        super().__init__(input_shape, optimizer)
        self.net = nn.Linear(2, 2)


class PassesAllOn(ToyRegressor):
    def __init__(self, **options):
        super().__init__(**options)


class GivesItsOwnShape(ToyRegressor):
    def __init__(self, **options):
        super().__init__([2], **options)


class PlainData(pl.LightningDataModule):
    """Inherits nothing from losslab, nor does the module below."""

    def train_dataloader(self):
        return DataLoader(TensorDataset(*table(22, 0)), batch_size=8, shuffle=True)

    def val_dataloader(self):
        return DataLoader(TensorDataset(*table(11, 1)), batch_size=4)

    def test_dataloader(self):
        return DataLoader(TensorDataset(*table(7, 2)), batch_size=4)


class SplitByTheRunsSeed(PlainData):
    def setup(self, stage):
        self.parts = torch.utils.data.random_split(TensorDataset(*table(40, 0)), [20, 20])

    def train_dataloader(self):
        return DataLoader(self.parts[0], 8)

    def test_dataloader(self):
        return DataLoader(self.parts[1], 8)


class PlainModule(pl.LightningModule):
    def __init__(self, lr=0.1, dropout=0.0, plateau=False):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Dropout(dropout), nn.Linear(2, 1))

    def loss(self, batch, stage):
        loss = F.mse_loss(self.net(batch[0]), batch[1])
        self.log(f"{stage}/loss", loss)
        self.log(f"{stage}/target", batch[1].mean())
        return loss

    def training_step(self, batch):
        return self.loss(batch, "train")

    def validation_step(self, batch):
        self.loss(batch, "val")

    def test_step(self, batch):
        self.loss(batch, "test")

    def on_train_epoch_end(self):
        self.log("logged_last", float(self.current_epoch))

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.hparams.lr)
        if not self.hparams.plateau:
            return optimizer
        schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.5, patience=0)
        return [optimizer], [{"scheduler": schedule, "monitor": "val/loss"}]


class TakesAnOptimizer(PlainModule):
    def __init__(self, optimizer, **options):
        super().__init__(**options)
        self.optimizer = optimizer

    def configure_optimizers(self):
        return self.optimizer(params=self.parameters())


class NotesCompilation(ToyRegressor):
    def forward(self, x):
        return self.net(x) + (100 if torch.compiler.is_compiling() else 0)


class Crash(pl.Callback):
    """Fails in the middle of an epoch, unless the run has been resumed."""

    def __init__(self, epoch):
        self.epoch = epoch

    def on_train_batch_end(self, trainer, *arguments):
        if trainer.current_epoch == self.epoch and not trainer.ckpt_path:
            raise OSError("the crash that the test asked for")


class Stop(pl.Callback):
    """At each epoch's start, takes a character from the file "stops". On "!" it acts as SIGTERM."""

    def on_train_epoch_start(self, trainer, module):
        if (path := Path("stops")).exists() and (plan := path.read_text()):
            path.write_text(plan[1:])
            if plan[0] == "!":
                raise SystemExit(143)


class OwnLoaders(PlainModule):
    train_dataloader = PlainData.train_dataloader
    val_dataloader = PlainData.val_dataloader
    test_dataloader = PlainData.test_dataloader


class UsesTheTest(pl.Callback):
    def on_test_epoch_end(self, trainer, module):
        module.log("test/seven", 7.0)
        module.logger.log_metrics({"own": 3.0, "epoch": 0}, 0)
        module.logger.experiment.add_text("note", "tested")
        Path(trainer.default_root_dir, "tested").touch()


class LeavesAFileOpen(pl.Callback):
    def leave_open(self, trainer, name):
        file = Path(name).open("a")  # noqa: SIM115
        file.write("kept ")
        setattr(self, name, (trainer, file))  # in a cycle, as the trainer holds this callback

    def on_fit_end(self, trainer, module):
        self.leave_open(trainer, "fit")

    def on_test_end(self, trainer, module):
        self.leave_open(trainer, "test")


class CompilesForTheFit(PlainModule):
    def setup(self, stage):
        if stage == "fit":
            self.net = torch.compile(self.net, backend="eager")
