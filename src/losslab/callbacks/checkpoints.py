"""last.ckpt after every epoch, and best.ckpt as a copy of it.

Lightning's ModelCheckpoint leaves last.ckpt at the best epoch, and forgets its best score when the
folder moves. Here the history says which epoch is best, so there is no state to lose.
"""

import shutil
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from losslab.callbacks.history import History
from losslab.errors import Failure
from losslab.runs.files import replacing


class AtomicIO(TorchCheckpointIO):
    """Lightning's own writer moves files across file systems and hides PermissionError."""

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch buries a full disk, or a signal, under its own
                raise (error.__context__ or error) from None


class Checkpoints(Checkpoint):  # Lightning calls this kind last, once all other state is final
    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self.history = History.of(trainer)
        trainer.strategy.checkpoint_io = AtomicIO()

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.history.rows:
            self.copy_if_best(trainer)  # a kill may have come between the two files
            stoppers = trainer.early_stopping_callbacks
            trainer.should_stop = any(0 < s.wait_count >= s.patience for s in stoppers)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Lightning steps a module's own plateau scheduler after the checkpoint: make that up.
        for config in trainer.lr_scheduler_configs:
            last = self.history.rows[-1] if self.history.rows and trainer.ckpt_path else {}
            due = config.interval == "epoch" and trainer.current_epoch % config.frequency == 0
            if config.reduce_on_plateau and due and config.monitor in last:
                module.lr_scheduler_step(config.scheduler, last[config.monitor])

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.history.close_epoch(trainer)  # raises if the run diverged
        last = self.history.run.last
        trainer.save_checkpoint(last, weights_only=False)  # False: with the optimizer's state
        is_first = trainer.is_global_zero and len(self.history.rows) == 1
        if is_first and (unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(last)):
            raise Failure(
                f"{last} holds {', '.join(unsafe)} and cannot be loaded safely. "
                "Keep objects out of it with save_hyperparameters(ignore=[...])"
            )
        self.copy_if_best(trainer)

    def on_load_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # With max_steps set, Lightning takes the saved epoch for unfinished and replays its end.
        if trainer.max_steps != -1 and (loop := checkpoint.get("loops", {}).get("fit_loop")):
            for counts in (loop["epoch_progress"]["total"], loop["epoch_progress"]["current"]):
                counts["completed"] = counts["processed"]
            batches = loop["epoch_loop.batch_progress"]
            batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)

    def copy_if_best(self, trainer: Trainer) -> None:
        run = self.history.run
        if trainer.is_global_zero and self.history.best is self.history.rows[-1]:
            with run.last.open("rb") as source, replacing(run.best) as copy:
                shutil.copyfileobj(source, copy)
