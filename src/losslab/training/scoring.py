"""Validates or tests the best checkpoint, after a fit and for `evaluate`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.model_helpers import is_overridden

from losslab.callbacks.history import with_prefix_if_taken, without_reserved_names
from losslab.callbacks.loggers import attach_loggers
from losslab.config import RunConfig
from losslab.curves.history import Row
from losslab.curves.names import usual_names
from losslab.data.info import DataInfo
from losslab.lightning_patches import install_patches
from losslab.lightning_patches.evaluation import evaluation_values
from losslab.runs.folder import Run
from losslab.training.build import for_trainer, seed_for_setup
from losslab.training.trainers import build_tester, callbacks_for_testing
from losslab.training.weights import LoadBestWeights


def can_test(config: RunConfig, model: LightningModule, data: LightningDataModule) -> bool:
    has_loader = is_overridden("test_dataloader", for_trainer(data) or model)
    is_defined = has_loader and is_overridden("test_step", model)
    is_wanted = config["trainer"].get("limit_test_batches") != 0
    return is_defined and is_wanted and DataInfo.of(data).has_test_set


class LoggedValues(Callback):
    """Keeps what a validation or a test has logged, merged over the ranks."""

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.values = evaluation_values(trainer, before={})

    on_validation_end = on_test_end


@dataclass
class Scorer:
    """Uses a new Trainer for each score. After a fit on several ranks, all of them take part."""

    config: RunConfig
    run: Run
    model: LightningModule
    data: LightningDataModule
    loggers: Sequence[Logger] = ()

    def validate(self) -> Row:
        metrics = without_reserved_names(self.score(Trainer.validate, []))
        return metrics | usual_names(metrics, "val")

    def test(self, callbacks: Iterable[Callback]) -> Row:
        metrics = self.score(Trainer.test, callbacks_for_testing(callbacks))
        # A module may use one name in all stages, and the result holds validation's values too.
        in_history = {name for row in self.run.history() for name in row}
        return with_prefix_if_taken(metrics, in_history, "test")

    def score(self, method: Any, callbacks: list[Callback]) -> Row:
        seed_for_setup(self.config)
        all_ranks = torch.distributed.is_initialized()
        is_rank_zero = not all_ranks or torch.distributed.get_rank() == 0
        logged = LoggedValues()
        tester = build_tester(
            self.config,
            [LoadBestWeights(self.run, is_rank_zero), logged, *callbacks],
            all_ranks=all_ranks,
            loggers=self.loggers,
            default_root_dir=str(self.run.path),
        )
        install_patches(tester)
        attach_loggers(tester)
        method(tester, self.model, datamodule=for_trainer(self.data), verbose=False)
        return getattr(logged, "values", {})
