"""Subclasses of Lightning's two training loops, with a hook between batches and an exact resume.

Lightning infers from its counters where a checkpoint was taken. Our checkpoints state it, in their
`resume` entry, and the loops then continue as though they had never stopped.
"""

from contextlib import nullcontext
from typing import Any, TypedDict, cast

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Timer
from pytorch_lightning.loops import _FitLoop, _TrainingEpochLoop

from losslab.lightning_patches.data_position import DataPosition, PositionState, is_persistent
from losslab.lightning_patches.log_recorder import LogRecorder
from losslab.lightning_patches.module_state import ModuleState, load_module_state, module_state
from losslab.lightning_patches.sharded import gather_checkpoint, is_sharded, load_shards
from losslab.lightning_patches.typed import callbacks_of, is_by_step
from losslab.process.random_state import isolate_rng
from losslab.process.ranks import to_rank_zero
from losslab.runs.checkpoint_files import Checkpoint


class RankState(TypedDict):
    """What one rank needs, beyond Lightning's checkpoint, to continue exactly."""

    position: PositionState
    module: ModuleState
    sums: dict[str, Any]  # `LogRecorder.epoch_totals()`
    metrics: dict[str, torch.Tensor]  # `trainer.callback_metrics`
    reloaded_in: int  # The epoch in which the training loader was last made.
    has_validated: bool


class ResumeState(TypedDict):
    """The `resume` entry of a checkpoint."""

    inside_epoch: bool  # False if the checkpoint was taken at the end of an epoch.
    stopped: bool  # Whether early stopping, or the module itself, has ended the run.
    ranks: list[RankState]


class BetweenBatches(Callback):
    """A callback with one more hook."""

    def on_between_batches(self, trainer: Trainer) -> None:
        """Follows a batch, its validation and its schedulers, unless the batch ends its epoch."""


def epoch_loop(trainer: Trainer) -> "EpochLoop":
    return cast(EpochLoop, trainer.fit_loop.epoch_loop)


def out_of_time(trainer: Trainer) -> bool:
    """Whether the run is stopping because of `max_time`."""
    left = [timer.time_remaining() for timer in callbacks_of(trainer, Timer)]
    if not (left and trainer.should_stop):
        return False
    return trainer.strategy.broadcast(any(each is not None and each <= 0 for each in left))


class FitLoop(_FitLoop):
    """The loop over epochs. It differs from Lightning's only on a resume."""

    def run(self) -> None:
        if state := epoch_loop(self.trainer).rank_state:
            self.make_loader_as_in_epoch(state["reloaded_in"])
        super().run()

    def make_loader_as_in_epoch(self, epoch: int) -> None:
        """Calls `train_dataloader` with the counter set back, as the loader may depend on it."""
        if self._last_train_dl_reload_epoch != epoch:
            self._combined_loader = None
        counts = self.epoch_progress.current
        now = counts.state_dict()
        counts.load_state_dict(dict.fromkeys(now, max(0, epoch)))
        self.setup_data()
        counts.load_state_dict(now)

    def reset(self) -> None:
        loop = epoch_loop(self.trainer)
        if loop.checkpoint:  # Turn off Lightning's own logic for a restart.
            for each in (self, loop, loop.val_loop):
                each.on_iteration_done()
        super().reset()

    def on_run_start(self) -> None:
        loop = epoch_loop(self.trainer)
        if state := loop.rank_state:
            logged = {name: torch.as_tensor(value) for name, value in state["metrics"].items()}
            self.trainer.callback_metrics.update(logged)
        super().on_run_start()
        if loop.checkpoint:
            loop.resume_fit()


class EpochLoop(_TrainingEpochLoop):
    """The loop over one epoch's batches."""

    checkpoint: Checkpoint | None = None  # The one to resume from, until that has been done.

    def start_recording(self) -> None:
        """Stands in for `__init__`, as Lightning has built this object."""
        self.position = DataPosition(self.trainer)
        self._results = self.recorder = LogRecorder()

    @property
    def epoch_is_over(self) -> bool:
        return self._num_ready_batches_reached()

    # Running

    def run(self, data_fetcher: Any) -> None:
        super().run(data_fetcher)
        if not self.done and self.batch_progress.current.ready:
            # The data was shorter than its length said, and Lightning would skip the epoch's end.
            self.batch_progress.is_last_batch = True
            self.update_lr_schedulers("epoch", update_plateau_schedulers=False)
            if self.validates_at_end_of_epoch():
                self.trainer.validating = True
                with isolate_rng(self.trainer.strategy.root_device):
                    self.val_loop.run()
                self.trainer.training = True

    def on_run_start(self, data_fetcher: Any) -> None:
        self.position.start_epoch()
        if self.checkpoint:
            data_fetcher._start_profiler = self._on_before_fetch
            data_fetcher._stop_profiler = self._on_after_fetch
            self.resume_epoch(self.checkpoint)
        else:
            super().on_run_start(data_fetcher)

    def _on_before_fetch(self) -> None:
        self.position.before_fetch()
        super()._on_before_fetch()

    def _on_after_fetch(self) -> None:
        super()._on_after_fetch()
        self.position.after_fetch()

    def on_advance_end(self, data_fetcher: Any) -> None:
        trainer = self.trainer
        self.position.end_batch()
        # We validate the last weights even if no validation is due. That must use up no random
        # numbers, or a run that is extended later would differ from one that was longer all along.
        is_ending = trainer.should_stop or self.global_step == self.max_steps
        is_extra = is_ending and not self.is_validation_due(data_fetcher)
        with isolate_rng(trainer.strategy.root_device) if is_extra else nullcontext():
            super().on_advance_end(data_fetcher)
        if not self.epoch_is_over:
            for callback in callbacks_of(trainer, BetweenBatches):
                callback.on_between_batches(trainer)

    def validates_at_end_of_epoch(self) -> bool:
        return not is_by_step(self.trainer) and self._should_check_val_epoch()

    def is_validation_due(self, data_fetcher: Any) -> bool:
        """Whether a validation would follow this batch if the run were not ending."""
        stopping, self.trainer.should_stop = self.trainer.should_stop, False
        is_due = super()._should_check_val_fx(data_fetcher)
        self.trainer.should_stop = stopping
        return is_due or (self.batch_progress.is_last_batch and self.validates_at_end_of_epoch())

    def _should_check_val_fx(self, data_fetcher: Any) -> bool:
        if self.is_validation_due(data_fetcher):
            return True
        # The last weights are validated too, unless the run is only pausing for `max_time`.
        trainer = self.trainer
        stopped = trainer.should_stop and trainer.fit_loop._can_stop_early
        ends = self.global_step == self.max_steps or (stopped and not out_of_time(trainer))
        return ends and self._should_check_val_epoch()

    # Saving

    def dump_checkpoint(self, stopped: bool) -> Checkpoint:
        """Lightning's checkpoint with a `ResumeState`. Only rank 0 gets all of it.

        All ranks must call this together, between batches.
        """
        trainer, inside_epoch = self.trainer, not self.epoch_is_over
        module, val_loaders = trainer.lightning_module, self.val_loop._combined_loader
        keeps_gradients = self._should_accumulate() or not module.automatic_optimization
        about_to_reset = [] if inside_epoch else self.recorder.metrics_to_be_reset()
        state = RankState(
            position=self.position.state(),
            module=module_state(module, inside_epoch and keeps_gradients, about_to_reset),
            sums=self.recorder.epoch_totals() if inside_epoch else {},
            metrics={
                name: value.detach().cpu() for name, value in trainer.callback_metrics.items()
            },
            reloaded_in=cast(int, trainer.fit_loop._last_train_dl_reload_epoch),
            has_validated=val_loaders is not None and val_loaders._iterator is not None,
        )
        checkpoint = gather_checkpoint(trainer)
        # Lightning saves only rank 0's loader state, and `position` has each rank's.
        checkpoint["loops"]["fit_loop"]["state_dict"].pop("combined_loader", None)
        ranks = to_rank_zero(trainer, state)
        resume = ResumeState(inside_epoch=inside_epoch, stopped=stopped, ranks=ranks)
        return checkpoint | {"resume": resume}

    # Resuming, in the order of the calls

    def prepare_resume(self, checkpoint: Checkpoint) -> None:
        """Sets the checkpoint's epoch counters to the epoch to run, before Lightning reads them."""
        self.checkpoint = checkpoint
        next_epoch = checkpoint["epoch"] + (not checkpoint["resume"]["inside_epoch"])
        for counts in checkpoint["loops"]["fit_loop"]["epoch_progress"].values():
            counts.update(dict.fromkeys(counts, next_epoch))

    @property
    def rank_state(self) -> RankState | None:
        """This rank's state in the checkpoint, if that was saved by the same number of ranks."""
        ranks = self.checkpoint["resume"]["ranks"] if self.checkpoint else []
        return ranks[self.trainer.global_rank] if len(ranks) == self.trainer.world_size else None

    def resume_fit(self) -> None:
        """Restores the rank's state, after `on_train_start` has had its chance to change things."""
        assert self.checkpoint
        trainer, inside_epoch = self.trainer, self.checkpoint["resume"]["inside_epoch"]
        if is_sharded(trainer.strategy):
            load_shards(trainer, self.checkpoint)
        if state := self.rank_state:
            if not inside_epoch:
                trainer.fit_loop._last_train_dl_reload_epoch = state["reloaded_in"]
            if state["has_validated"]:
                self.start_validation_workers()
            load_module_state(trainer.lightning_module, state["module"])
            self.position.replay_finished_epochs(state["position"])
        if not (state and inside_epoch):
            self.checkpoint = None

    def start_validation_workers(self) -> None:
        """Persistent workers draw a seed when they start, so start them before restoring seeds."""
        self.trainer.validating = True
        self.val_loop.setup_data()
        self.trainer.training = True
        val_loaders = self.val_loop._combined_loader
        for loader in filter(is_persistent, () if val_loaders is None else val_loaders.flattened):
            iter(loader)

    def resume_epoch(self, checkpoint: Checkpoint) -> None:
        """Continues inside an epoch, after `on_train_epoch_start` has run a second time.

        That hook may set up things that no checkpoint holds, so it cannot be skipped. Whatever it
        has done again to the weights, the optimizer or a callback is undone by reloading them.
        """
        connector, state = self.trainer._checkpoint_connector, self.rank_state
        assert state
        connector._loaded_checkpoint = checkpoint
        connector.restore_model()
        connector.restore_datamodule()
        connector.restore_callbacks()
        connector.restore_optimizers_and_schedulers()
        connector.resume_end()
        if is_sharded(self.trainer.strategy):
            load_shards(self.trainer, checkpoint)
        self.checkpoint = None
        counters = checkpoint["loops"]["fit_loop"]
        self.batch_progress.load_state_dict(counters["epoch_loop.batch_progress"])
        self.trainer.fit_loop._last_train_dl_reload_epoch = state["reloaded_in"]
        self.recorder.load_epoch_totals(state["sums"])
        load_module_state(self.trainer.lightning_module, state["module"])
        self.position.go_to_batch(state["position"])
