"""Saves last.ckpt at each row, each epoch's end and every few minutes, and copies it to best.ckpt.

Lightning's ModelCheckpoint leaves last.ckpt at the best epoch, and forgets its best score when the
folder moves. Here the history says which row is best, so there is no state to lose.
"""

import time

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from losslab.callbacks.history import History, has_finite_weights
from losslab.lightning_patches import stock_callbacks
from losslab.lightning_patches.loops import BetweenBatches, ResumeState, epoch_loop, out_of_time
from losslab.lightning_patches.typed import typed_trainer
from losslab.process.ranks import from_ranks
from losslab.runs import checkpoint_files
from losslab.runs.folder import Run


class Checkpoints(BetweenBatches, Checkpoint):  # Lightning calls a `Checkpoint` after the others.
    needs_every_step = False

    def __init__(self, minutes: float = 10) -> None:
        self.seconds = 60 * minutes
        self.ran_out_of_time = False  # `max_time` ended the fit, and there is more to train.
        self.best_is_average = False  # best.ckpt holds SWA's average, which has no row.
        self.stop_reason: BaseException | None = None

    def save_and_stop(self, reason: BaseException) -> None:
        """Asks, from any rank, that all ranks save after the current batch and raise `reason`."""
        self.stop_reason = reason

    # Code that is written for ModelCheckpoint reads these from `trainer.checkpoint_callback`.

    @property
    def dirpath(self) -> str:
        return str(self.history.run.best.parent)

    @property
    def best_model_path(self) -> str:
        return str(self.history.run.best) if self.history.run.best.exists() else ""

    @property
    def last_model_path(self) -> str:
        return str(self.history.run.last) if self.history.run.last.exists() else ""

    @property
    def best_model_score(self) -> torch.Tensor | None:
        score = (self.history.best or {}).get(self.history.monitor.metric)
        return None if score is None else torch.tensor(score)

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self.history = History.of(trainer)
        self.saved_step = 0
        self.resumed: ResumeState | None = None
        self.has_saved = False
        # Run after other checkpoint callbacks too, so that their state is final when we save it.
        callbacks = typed_trainer(trainer).callbacks
        typed_trainer(trainer).callbacks = sorted(callbacks, key=lambda each: each is self)
        stock_callbacks.protect_our_checkpoints(trainer, Run(trainer.default_root_dir))

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, saved: dict) -> None:
        if "resume" in saved and trainer.state.fn == "fit":
            self.saved_step, self.resumed = saved["global_step"], saved["resume"]
            saved["callbacks"] = stock_callbacks.states_for_resume(trainer, saved["callbacks"])
            epoch_loop(trainer).prepare_resume(saved)

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.saved_rows, self.saved_at = len(self.history.rows), time.monotonic()
        if self.resumed:
            self.copy_if_best(trainer)  # A kill may have come between the two files.
            trainer.should_stop = self.resumed["stopped"]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.resumed and not self.resumed["inside_epoch"]:
            stock_callbacks.step_plateau_schedulers(trainer, self.history.rows[-1])

    def on_between_batches(self, trainer: Trainer) -> None:
        is_due = time.monotonic() - self.saved_at >= self.seconds or self.stop_reason is not None
        is_due = trainer.strategy.reduce_boolean_decision(is_due, all=False)
        if len(self.history.rows) > self.saved_rows:
            self.save(trainer)
        elif is_due or epoch_loop(trainer).done:
            if not has_finite_weights(trainer):
                self.history.add_row()  # This raises `Diverged`, so such weights are never saved.
            self.save(trainer)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.history.close_epoch()
        if epoch_loop(trainer).epoch_is_over:  # An epoch that was cut off is saved already.
            self.save(trainer)

    def save(self, trainer: Trainer) -> None:
        loop, last = epoch_loop(trainer), self.history.run.last
        plugin = trainer.strategy.checkpoint_io
        timed_out = out_of_time(trainer) and not stock_callbacks.stopped_early(trainer)
        last_epoch = loop.epoch_is_over and trainer.current_epoch + 1 == trainer.max_epochs
        is_complete = last_epoch or trainer.global_step == trainer.max_steps
        self.ran_out_of_time = timed_out and not is_complete
        checkpoint = loop.dump_checkpoint(stopped=trainer.should_stop and not timed_out)
        self.saved_step, self.saved_rows = trainer.global_step, len(self.history.rows)
        if trainer.is_global_zero:
            checkpoint_files.write_checkpoint(checkpoint, last, plugin)
            if not self.has_saved and checkpoint_files.is_default(plugin):
                checkpoint_files.require_loadable(last)
            self.copy_if_best(trainer)
        self.has_saved, self.saved_at = True, time.monotonic()
        for reason in filter(None, from_ranks(trainer, self.stop_reason)):
            raise reason

    def copy_if_best(self, trainer: Trainer) -> None:
        run, best = self.history.run, self.history.best
        is_best = best is None or (
            best is self.history.rows[-1] and best["step"] == self.saved_step
        )
        if trainer.is_global_zero and is_best:
            checkpoint_files.duplicate(run.last, run.best)

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        average = None if self.ran_out_of_time else stock_callbacks.swa_average(trainer)
        self.best_is_average = average is not None
        if self.best_is_average and trainer.is_global_zero:
            run, plugin = self.history.run, trainer.strategy.checkpoint_io
            checkpoint = checkpoint_files.read_checkpoint(run.last, plugin) | {
                "state_dict": average
            }
            checkpoint_files.write_checkpoint(checkpoint, run.best, plugin)
