"""last.ckpt at each row, each epoch's end and every few minutes, and best.ckpt from it.

Lightning's ModelCheckpoint leaves last.ckpt at the best epoch, and forgets its best score when the
folder moves. Here the history says which row is best, so there is no state to lose.
"""

import time
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from losslab.callbacks.history import History, has_finite_weights
from losslab.lightning_patches.loops import BetweenBatches, epoch_loop, out_of_time
from losslab.lightning_patches.stock_callbacks import (
    finish_epoch,
    keep_clear_of,
    mend_states,
    stopped_early,
    swa_average,
)
from losslab.lightning_patches.typed import typed_trainer
from losslab.process.ranks import from_ranks
from losslab.runs.checkpoint_files import (
    duplicate,
    is_default,
    read_checkpoint,
    require_loadable,
    write_checkpoint,
)
from losslab.runs.folder import Run


class Checkpoints(BetweenBatches, Checkpoint):  # Lightning calls a Checkpoint after all else
    def __init__(self, minutes: float = 10) -> None:
        self.seconds = 60 * minutes
        self.cut_short = False  # by `max_time`, so that there is more to train
        self.holds_average = False  # best.ckpt does, which is no row of the history
        self.ending: BaseException | None = None  # set it on any rank: all then save, and raise it

    # What code that is written for ModelCheckpoint reads from `trainer.checkpoint_callback`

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
        self.step = 0  # of last.ckpt
        self.is_resumed = self.ended_an_epoch = self.stopped = self.checked = False
        # After other checkpoint callbacks too, so that their state is final when it is saved.
        typed_trainer(trainer).callbacks = sorted(
            typed_trainer(trainer).callbacks, key=lambda c: c is self
        )
        keep_clear_of(trainer, Run(trainer.default_root_dir))

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, saved: dict) -> None:
        if "resume" in saved and trainer.state.fn == "fit":
            self.step, self.stopped = saved["global_step"], saved["resume"]["stopped"]
            mend_states(trainer, saved["callbacks"])
            epoch_loop(trainer).prepare_resume(saved)
            self.is_resumed = True
            self.ended_an_epoch = not saved["resume"]["inside_epoch"]

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.rows, self.saved_at = len(self.history.rows), time.monotonic()
        if self.is_resumed:
            self.copy_if_best(trainer)  # a kill may have come between the two files
            trainer.should_stop = self.stopped

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.ended_an_epoch:
            finish_epoch(trainer, self.history.rows[-1])

    def on_between_batches(self, trainer: Trainer) -> None:
        loop = epoch_loop(trainer)
        is_late = time.monotonic() - self.saved_at >= self.seconds or self.ending is not None
        is_late = trainer.strategy.reduce_boolean_decision(is_late, all=False)
        if len(self.history.rows) > self.rows:
            self.save(trainer)
        elif is_late or loop.done:
            if not has_finite_weights(trainer):
                self.history.add_row()  # which raises
            self.save(trainer)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.history.close_epoch()  # raises if the run has diverged
        if epoch_loop(trainer).epoch_is_over:  # one that was cut off is saved where it stopped
            self.save(trainer)

    def save(self, trainer: Trainer) -> None:
        loop, last = epoch_loop(trainer), self.history.run.last
        plugin = trainer.strategy.checkpoint_io
        timed_out = out_of_time(trainer) and not stopped_early(trainer)
        last_epoch = loop.epoch_is_over and trainer.current_epoch + 1 == trainer.max_epochs
        self.cut_short = timed_out and not last_epoch and trainer.global_step != trainer.max_steps
        self.stopped = trainer.should_stop and not timed_out
        checkpoint = loop.dump_checkpoint()
        checkpoint["resume"]["stopped"] = self.stopped
        self.step, self.rows = trainer.global_step, len(self.history.rows)
        if trainer.is_global_zero:
            write_checkpoint(checkpoint, last, plugin)
            if not self.checked and is_default(plugin):
                require_loadable(last)
            self.checked = True
            self.copy_if_best(trainer)
        self.saved_at = time.monotonic()
        for ending in filter(None, from_ranks(self.ending)):
            raise ending

    def copy_if_best(self, trainer: Trainer) -> None:
        run, best = self.history.run, self.history.best
        is_best = best is None or (best is self.history.rows[-1] and best["step"] == self.step)
        if trainer.is_global_zero and is_best:
            duplicate(run.last, run.best)

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        average: Any = None if self.cut_short else swa_average(trainer)
        self.holds_average = average is not None
        if self.holds_average and trainer.is_global_zero:
            run, plugin = self.history.run, trainer.strategy.checkpoint_io
            checkpoint = read_checkpoint(run.last, plugin)
            write_checkpoint(checkpoint | {"state_dict": average}, run.best, plugin)
