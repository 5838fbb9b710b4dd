"""Ends a trial when the study's pruner finds its history hopeless."""

import math

from omegaconf import DictConfig
from pytorch_lightning import LightningModule, Trainer

from losslab.callbacks import Checkpoints
from losslab.callbacks.history import HistoryReader
from losslab.curves.history import Row
from losslab.errors import Pruned
from losslab.lightning_patches.typed import callbacks_of
from losslab.sweeps.folder import Sweep
from losslab.sweeps.search.study import build, open_study, reopen_trial


class Pruning(HistoryReader):
    """Tells the pruner the best score so far, after each validation."""

    needs_every_step = False

    def __init__(self, sweep: Sweep, number: int, pruner: DictConfig) -> None:
        self.study, self.number = open_study(sweep, pruner=build("pruner", pruner)), number
        self.trial = reopen_trial(self.study, number)

    def validations(self) -> int:
        return sum(self.history.monitor.metric in row for row in self.history.rows)

    def is_pruned(self) -> bool:
        """Reads the stored verdict. A pruner that is asked again after a kill may give another."""
        return self.validations() >= self.trial.user_attrs.get("pruned_at", math.inf)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.is_pruned():
            raise Pruned

    def on_row_recorded(self, trainer: Trainer, row: Row) -> None:
        best, metric, count = self.history.best, self.history.monitor.metric, self.validations()
        if not (best and metric in best and metric in row):
            return
        if count not in self.study.get_trials(deepcopy=False)[self.number].intermediate_values:
            self.trial.report(best[metric], count)
        if not self.history.is_last(row) and self.trial.should_prune():
            self.trial.set_user_attr("pruned_at", count)
        if self.is_pruned():
            for checkpoints in callbacks_of(trainer, Checkpoints):
                checkpoints.save_and_stop(Pruned())
