"""Lightning's two training loops, with a hook between batches and a resume that is exact.

Lightning guesses from its counters where a checkpoint was taken. Ours say so, in `resume`, and
the loops then go on as though they had never stopped.
"""

from contextlib import nullcontext
from typing import Any, cast

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Timer
from pytorch_lightning.loops import _FitLoop, _TrainingEpochLoop
from pytorch_lightning.utilities.seed import isolate_rng

from losslab.lightning_patches.data_position import Position, is_persistent
from losslab.lightning_patches.log_recorder import Tap
from losslab.lightning_patches.module_state import load_module_state, module_state
from losslab.lightning_patches.sharded import dump_whole, is_sharded, load_shards
from losslab.lightning_patches.typed import callbacks_of, is_by_step
from losslab.process.ranks import from_ranks


class BetweenBatches(Callback):
    def on_between_batches(self, trainer: Trainer) -> None:
        """After a batch that does not end its epoch, its validation and its schedulers."""


def install_loops(trainer: Trainer) -> "EpochLoop":
    """In place, as the Trainer has handed its limits and its data to these objects already."""
    if not isinstance(trainer.fit_loop, FitLoop):
        trainer.fit_loop.__class__, trainer.fit_loop.epoch_loop.__class__ = FitLoop, EpochLoop
        loop = epoch_loop(trainer)
        loop.position, loop.tap = Position(trainer), Tap()
        loop._results = loop.tap
    return epoch_loop(trainer)


def epoch_loop(trainer: Trainer) -> "EpochLoop":
    return cast(EpochLoop, trainer.fit_loop.epoch_loop)


def out_of_time(trainer: Trainer) -> bool:
    """Whether `max_time` is what stops the run."""
    left = [timer.time_remaining() for timer in callbacks_of(trainer, Timer)]
    if not (left and trainer.should_stop):
        return False
    return trainer.strategy.broadcast(any(each is not None and each <= 0 for each in left))


def restore_early(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """Under a sharding strategy, Lightning would restore the callbacks only after `on_fit_start`.

    It goes on to restore the rest from this checkpoint, but for what `resume_fit` loads.
    """
    trainer._checkpoint_connector._loaded_checkpoint = checkpoint
    trainer._checkpoint_connector.restore_callbacks()


class FitLoop(_FitLoop):
    def run(self) -> None:
        loop, counts = epoch_loop(self.trainer), self.epoch_progress.current
        if own := loop.own_part:
            # The loader may depend on the epoch in which it was made.
            if self._last_train_dl_reload_epoch != own["reloaded_in"]:
                self._combined_loader = None
            now = counts.state_dict()
            counts.load_state_dict(dict.fromkeys(now, max(0, own["reloaded_in"])))
            self.setup_data()
            counts.load_state_dict(now)
        super().run()

    def reset(self) -> None:
        loop = epoch_loop(self.trainer)
        if loop.checkpoint:  # no guessing
            for each in (self, loop, loop.val_loop):
                each.on_iteration_done()
        super().reset()

    def on_run_start(self) -> None:
        loop = epoch_loop(self.trainer)
        if own := loop.own_part:
            logged = {name: torch.tensor(value) for name, value in own["metrics"].items()}
            self.trainer.callback_metrics.update(logged)
        super().on_run_start()
        if loop.checkpoint:
            loop.resume_fit()


class EpochLoop(_TrainingEpochLoop):
    position: Position
    tap: Tap
    checkpoint: dict[str, Any] | None = None  # until the run has gone on from it

    @property
    def epoch_is_over(self) -> bool:
        return self._num_ready_batches_reached()

    @property
    def is_accumulating(self) -> bool:
        return self._should_accumulate()

    def run(self, data_fetcher: Any) -> None:
        super().run(data_fetcher)
        if not self.done and self.batch_progress.current.ready:
            # The data was shorter than its length said, and Lightning would skip the epoch's end.
            self.batch_progress.is_last_batch = True
            self.update_lr_schedulers("epoch", update_plateau_schedulers=False)
            once = not is_by_step(self.trainer)
            if once and self._should_check_val_epoch():
                self.trainer.validating = True
                with isolate_rng():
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
        # A validation that only marks the run's end must leave a longer run's numbers as they are.
        is_ending = trainer.should_stop or self.global_step == self.max_steps
        with isolate_rng() if is_ending and not self.is_due(data_fetcher) else nullcontext():
            super().on_advance_end(data_fetcher)
        if not self.epoch_is_over:
            for callback in callbacks_of(trainer, BetweenBatches):
                callback.on_between_batches(trainer)

    def is_due(self, data_fetcher: Any) -> bool:
        """Whether this batch would be validated if the run went on."""
        stopping, self.trainer.should_stop = self.trainer.should_stop, False
        due = super()._should_check_val_fx(data_fetcher)
        self.trainer.should_stop = stopping
        if self.batch_progress.is_last_batch and not due:
            once = not is_by_step(self.trainer)
            return once and self._should_check_val_epoch()
        return due

    def _should_check_val_fx(self, data_fetcher: Any) -> bool:
        if self.is_due(data_fetcher):
            return True
        # The last weights are validated too, unless the run is to be resumed from them.
        trainer = self.trainer
        stopped = trainer.should_stop and trainer.fit_loop._can_stop_early
        ends = self.global_step == self.max_steps or (stopped and not out_of_time(trainer))
        return ends and self._should_check_val_epoch()

    def dump_checkpoint(self) -> dict[str, Any]:
        """Lightning's checkpoint, and each rank's part. Between batches, or at an epoch's end."""
        trainer, inside = self.trainer, not self.epoch_is_over
        module = trainer.lightning_module
        has_gradients = inside and (self.is_accumulating or not module.automatic_optimization)
        validators = self.val_loop._combined_loader
        own = {
            "position": self.position.state(),
            "module": module_state(
                module, has_gradients, [] if inside else self.tap.live_metrics()
            ),
            "sums": self.tap.open_sums() if inside else {},
            "metrics": {k: float(v) for k, v in trainer.callback_metrics.items() if v.numel() == 1},
            "reloaded_in": trainer.fit_loop._last_train_dl_reload_epoch,
            "has_validated": validators is not None and validators._iterator is not None,
        }
        checkpoint = dump_whole(trainer)
        checkpoint["loops"]["fit_loop"]["state_dict"].pop("combined_loader", None)  # rank 0's only
        return checkpoint | {"resume": {"inside_epoch": inside, "ranks": from_ranks(own)}}

    def prepare_resume(self, checkpoint: dict[str, Any]) -> None:
        """Before Lightning reads the counters: put them at the start of the epoch to be run."""
        self.checkpoint, inside = checkpoint, checkpoint["resume"]["inside_epoch"]
        loop = checkpoint["loops"]["fit_loop"]
        for counts in loop["epoch_progress"].values():
            counts.update(dict.fromkeys(counts, checkpoint["epoch"] + (not inside)))

    @property
    def own_part(self) -> dict[str, Any] | None:
        """This rank's part of the checkpoint to go on from, if that has as many ranks."""
        ranks = self.checkpoint["resume"]["ranks"] if self.checkpoint else []
        return ranks[self.trainer.global_rank] if len(ranks) == self.trainer.world_size else None

    def resume_fit(self) -> None:
        """After `on_train_start`."""
        assert self.checkpoint
        trainer, inside = self.trainer, self.checkpoint["resume"]["inside_epoch"]
        if is_sharded(trainer.strategy):
            load_shards(trainer, self.checkpoint)
        if own := self.own_part:
            if not inside:
                trainer.fit_loop._last_train_dl_reload_epoch = own["reloaded_in"]
            if own["has_validated"]:
                self.start_validation_workers()
            load_module_state(trainer.lightning_module, own["module"])
            self.position.replay_finished_epochs(own["position"])
        if not (own and inside):
            self.checkpoint = None

    def start_validation_workers(self) -> None:
        """Persistent ones draw a seed when they first start, which this run has done already."""
        self.trainer.validating = True
        self.val_loop.setup_data()
        self.trainer.training = True
        validators = self.val_loop._combined_loader
        for loader in filter(is_persistent, () if validators is None else validators.flattened):
            iter(loader)

    def resume_epoch(self, checkpoint: dict[str, Any]) -> None:
        """After `on_train_epoch_start`, which Lightning would leave out.

        That hook may set up what no checkpoint holds, so it has run again. What it has done a
        second time to the weights, the optimizer or a callback is undone by loading them again.
        """
        connector, own = self.trainer._checkpoint_connector, self.own_part
        assert own
        connector._loaded_checkpoint = checkpoint
        connector.restore_model()
        connector.restore_datamodule()
        connector.restore_callbacks()
        connector.restore_optimizers_and_schedulers()
        connector.resume_end()
        if is_sharded(self.trainer.strategy):
            load_shards(self.trainer, checkpoint)
        self.checkpoint = None
        self.batch_progress.load_state_dict(
            checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        )
        self.trainer.fit_loop._last_train_dl_reload_epoch = own["reloaded_in"]
        self.tap.restored = own["sums"]
        load_module_state(self.trainer.lightning_module, own["module"])
        self.position.go_to_batch(own["position"])
