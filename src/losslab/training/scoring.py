"""The best checkpoint's metrics, after a fit and for `evaluate`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.model_helpers import is_overridden

from losslab.callbacks.loggers import attach
from losslab.config import Config
from losslab.curves.history import Row
from losslab.curves.names import usual_names
from losslab.data.info import DataInfo
from losslab.process.random_state import seed_all
from losslab.process.speed import files_kept
from losslab.runs.folder import Run
from losslab.training.build import for_trainer
from losslab.training.trainers import build_tester, for_testing
from losslab.training.weights import BestWeights


def can_test(config: Config, model: LightningModule, data: LightningDataModule) -> bool:
    has_loader = is_overridden("test_dataloader", for_trainer(data) or model)
    defined = has_loader and is_overridden("test_step", model)
    wanted = config["trainer"].get("limit_test_batches") != 0
    return defined and wanted and DataInfo.of(data).has_test_set


@dataclass
class Scorer:
    """On all ranks, if the fit has left several."""

    config: Config
    run: Run
    model: LightningModule
    data: LightningDataModule
    loggers: Sequence[Logger] = ()

    def validate(self) -> Row:
        metrics = merged(
            self.tester().validate(self.model, datamodule=for_trainer(self.data), verbose=False)
        )
        return metrics | usual_names(metrics, "val")

    def test(self, callbacks: Iterable[Callback]) -> Row:
        tester = self.tester(*for_testing(callbacks))
        with files_kept():
            return merged(tester.test(self.model, datamodule=for_trainer(self.data), verbose=False))

    def tester(self, *callbacks: Callback) -> Trainer:
        seed_all(self.config["seed"])
        all_ranks = torch.distributed.is_initialized()
        best = BestWeights(self.run, reads=not all_ranks or torch.distributed.get_rank() == 0)
        folder = str(self.run.path)
        tester = build_tester(
            self.config,
            best,
            *callbacks,
            all_ranks=all_ranks,
            loggers=self.loggers,
            default_root_dir=folder,
        )
        attach(tester)
        return tester


def merged(by_loader: Iterable[Any]) -> Row:
    return {name: value for metrics in by_loader for name, value in metrics.items()}
