"""The callback that records the history. The chart, checkpoints and loggers all read from it."""

import logging
import math
import time
from collections.abc import Container
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn.parameter import is_lazy
from torchmetrics import Metric

from losslab.callbacks.train_totals import LOSS, RETURNED_LOSS, StepValues, TrainTotals
from losslab.curves.history import (
    CODE_VERSION,
    OTHER_LR_PREFIX,
    Axis,
    Monitor,
    Row,
    metrics_of,
    when,
)
from losslab.curves.names import is_validation, usual_names
from losslab.errors import Diverged, MetricNotLogged, require
from losslab.lightning_patches import install_patches
from losslab.lightning_patches.evaluation import evaluation_values
from losslab.lightning_patches.fast_logging import OUR_HOOK
from losslab.lightning_patches.log_recorder import Source, names_logged_by_module
from losslab.lightning_patches.loops import BetweenBatches, epoch_loop, out_of_time
from losslab.lightning_patches.row_metrics import RowMetrics
from losslab.lightning_patches.sharded import local_shard
from losslab.lightning_patches.typed import callbacks_of, is_by_step
from losslab.process.ranks import from_ranks
from losslab.runs.checkpoint_files import duplicate
from losslab.runs.code import versions_of
from losslab.runs.folder import Run
from losslab.runs.migration import upgrade_checkpoint

log = logging.getLogger(__name__)
SECONDS_BETWEEN_READS = 1.0  # Reading the logged values waits for the GPU.
MAX_STEP_LOSSES = 4000


class History(BetweenBatches):
    """Writes history.csv: a row for each validation, and for each epoch that had none.

    A row also has the training values, averaged over the batches since the row before.
    """

    needs_every_step = False

    def __init__(self, monitor: Monitor | None = None) -> None:
        self.monitor = monitor or Monitor()
        self.rows: list[Row] = []
        self.best: Row | None = None
        self.latest: Row = {}  # The newest values, for callbacks that need them before the row is written.
        self.has_started = self.has_warned = False
        self.step_at_batch_start = -1

    @staticmethod
    def of(trainer: Trainer) -> "History":
        found = callbacks_of(trainer, History)
        require(found, "this callback reads the history: add History() to the callbacks")
        return found[0]

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        install_patches(trainer)  # `fit` has done so, but a Trainer in a notebook has not.
        self.trainer, self.loop = trainer, epoch_loop(trainer)
        self.row_metrics = RowMetrics(module, by_step=is_by_step(trainer))
        self.start_row()
        if stage == "fit":
            self.run = Run(trainer.default_root_dir)
            self.axis: Axis = "step" if is_by_step(trainer) else "epoch"
            self.rows_to_keep = len(self.rows) if trainer.global_step else 0
            self.step_losses: list[tuple[int, float]] = []  # For the chart, until there are 2 rows.
            self.validation: Row | None = (
                None  # The values of a validation whose row is not written yet.
            )
            self.validation_names: list[str] = []
            self.ending_epoch: int | None = None
            self.has_started = self.has_restored = False

    def start_row(self) -> None:
        self.totals, self.read_at = TrainTotals(), time.monotonic()
        self.row_metrics.start_row()
        self.learning_rates: Row | None = None  # At the row's first step.

    def state_dict(self) -> dict[str, Any]:
        if not self.has_started:  # The learning-rate finder saves before `on_fit_start`.
            return {}
        self.read_logged_values()
        return {
            "rows": len(self.rows),
            "first_steps": self.step_losses,
            "rates": self.learning_rates,
            "validation_names": self.validation_names,
            "windows": from_ranks(
                self.trainer, self.totals.state_dict() | {"metrics": self.row_metrics.state_dict()}
            ),
        }

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, saved: dict) -> None:
        upgrade_checkpoint(saved)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows_to_keep, self.step_losses = state_dict["rows"], state_dict["first_steps"]
        self.has_restored = True
        self.learning_rates = state_dict.get("rates")
        self.validation_names = state_dict.get("validation_names", [])
        if len(windows := state_dict.get("windows", ())) == self.trainer.world_size:
            own = windows[self.trainer.global_rank]
            self.totals.load_state_dict(own)
            self.row_metrics.load_state_dict(own.get("metrics", {}))

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        source = self.resumed_run()
        self.code_version = len(versions_of(self.run.readable_result()))
        self.rows = source.history()[: self.rows_to_keep] if self.rows_to_keep else []
        if trainer.is_global_zero:
            self.keep_earlier_fit(source)
        self.best = self.monitor.best(self.rows)
        self.columns = self.run.save_history(self.rows) if trainer.is_global_zero else []
        self.loop.recorder.listen(self)
        self.has_started = True

    def resumed_run(self) -> Run:
        """The folder whose history the fit continues. In a notebook it may be another fit's."""
        if self.has_restored and self.trainer.ckpt_path:
            other = Run(Path(self.trainer.ckpt_path).resolve().parent.parent)
            if other.history_file.exists() and other.path != self.run.path.resolve():
                return other
        return self.run

    def keep_earlier_fit(self, source: Run) -> None:
        """Sets aside what this fit would overwrite, as when a notebook's cell is run again."""
        run = self.run
        goes_on = source is run and (self.has_restored or self.trainer.global_step)
        # A row is written before its checkpoint, so a kill can leave one row that is simply redone.
        if len(run.history()) > self.rows_to_keep + 1 or (run.last.exists() and not goes_on):
            log.warning("The earlier fit in %s has been copied to %s", run.path, run.set_aside())
        if source is not run and source.best.exists():
            duplicate(source.best, run.best)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        for stopper in trainer.early_stopping_callbacks:
            possible = trainer.enable_validation or not stopper.monitor.startswith("val")
            require(possible, f"early_stopping watches {stopper.monitor}, but validation is off")

    # Training

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        self.step_at_batch_start = trainer.global_step
        self.row_metrics.start_batch()
        if self.learning_rates is None:
            groups = [group for each in trainer.optimizers for group in each.param_groups]
            self.learning_rates = {
                f"{OTHER_LR_PREFIX}{index}" if index else "lr": float(group["lr"])
                for index, group in enumerate(groups)
                if group.get("lr") is not None
            }

    def record(self, source: Source, value: Tensor, batch_size: int) -> None:
        # A value from before the optimizer's step belongs to that step, which is not counted yet.
        step = self.loop.global_step
        is_before_update = source.hook == OUR_HOOK or step == self.step_at_batch_start
        self.totals.enqueue(source, value, batch_size, step + is_before_update)

    def record_metric_object(self, source: Source, metric: Metric) -> None:
        self.row_metrics.note_logged(source, metric)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any
    ) -> None:
        self.row_metrics.end_batch()
        if outputs and isinstance(loss := outputs.get("loss"), Tensor) and loss.numel() == 1:
            batches = trainer.accumulate_grad_batches  # Lightning has divided the loss by this.
            loss = loss * batches if batches > 1 else loss
            self.record(RETURNED_LOSS, loss, self.loop.recorder.current_batch_size())

    def on_between_batches(self, trainer: Trainer) -> None:
        has_diverged = False
        if time.monotonic() - self.read_at > SECONDS_BETWEEN_READS:
            bad_batches_before = self.totals.bad_batches
            self.read_logged_values()
            # Several ranks must stop together, so they check only at a row or a checkpoint.
            if self.totals.bad_batches > bad_batches_before and trainer.world_size == 1:
                has_diverged = not has_finite_weights(trainer)
        is_last_step = self.loop.done and not out_of_time(trainer)
        if self.validation is not None or has_diverged or is_last_step:
            self.add_row()

    def read_logged_values(self) -> None:
        steps, self.read_at = self.totals.add_queued(), time.monotonic()
        if not self.rows:
            self.step_losses = thinned([*self.step_losses, *steps.get(LOSS, ())])
        if self.trainer.is_global_zero and steps:
            for reader in callbacks_of(self.trainer, HistoryReader):
                reader.on_steps_recorded(self.trainer, steps)

    def train_values(self) -> Row:
        """The training values since the last row, over all ranks."""
        self.read_logged_values()
        values = without_reserved_names(self.totals.values(self.trainer, self.row_metrics.values()))
        return with_prefix_if_taken(values, self.validation_names, "train")

    def add_to_callback_metrics(self, values: Row) -> None:
        """Lets callbacks watch names such as `val/loss`. The module's own names keep their values."""
        self.latest |= values
        own = names_logged_by_module(self.trainer)
        for name in values.keys() - own:
            self.trainer.callback_metrics[name] = torch.tensor(values[name], dtype=torch.float64)

    # Validation

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.metrics_before_validation = dict(trainer.callback_metrics)
        self.row_metrics.compute_waiting()

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            return
        logged = without_reserved_names(evaluation_values(trainer, self.metrics_before_validation))
        aliases = {k: v for k, v in usual_names(logged, "val").items() if k not in logged}
        self.validation_names = list(dict.fromkeys([*self.validation_names, *logged]))
        if trainer.sanity_checking:
            # With several loaders, Lightning publishes only some of a sanity check's values.
            is_complete = logged and len(trainer.num_sanity_val_batches) == 1
            if is_complete and self.monitor.metric.startswith("val"):
                self.require_monitored_metric(logged | aliases)
            return
        self.validation = usual_names(logged, "val") | logged
        self.latest = dict(logged)
        if self.axis == "step":
            self.add_to_callback_metrics(self.train_values())
        self.add_to_callback_metrics(aliases)

    # Rows

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        # The values are taken now, because the module's own hook may reset its torchmetrics.
        self.add_to_callback_metrics(self.train_values())
        self.ending_epoch = trainer.current_epoch

    def close_epoch(self, *args: Any, **kwargs: Any) -> None:
        """Writes the epoch's row, once the module's own `on_train_epoch_end` has logged its part.

        `Checkpoints` calls this before it saves. Without that callback, the next hook does.
        """
        epoch, self.ending_epoch = self.ending_epoch, None
        if epoch is None:
            return
        has_row = bool(self.rows) and self.rows[-1]["epoch"] == epoch
        needs_row = self.validation is not None or (self.loop.epoch_is_over and not has_row)
        if needs_row or not has_finite_weights(self.trainer):
            self.add_row(epoch)
        elif has_row:
            self.complete_last_row()

    on_train_epoch_start = on_train_end = close_epoch  # One of these two is the next hook.

    def complete_last_row(self) -> None:
        """Adds what `on_train_epoch_end` has logged to a row that was written earlier in the epoch."""
        values, row = self.train_values(), self.rows[-1]
        names = dict.fromkeys(self.totals.drop("on_train_epoch_end"), 0.0)
        for source in [
            each for each in self.row_metrics.computed if each.hook == "on_train_epoch_end"
        ]:
            names[source.name] = self.row_metrics.computed.pop(source)
        names = without_reserved_names(names)
        names = with_prefix_if_taken(names, self.validation_names, "train")
        if new := {name: values[name] for name in values if name in names and name not in row}:
            row |= new
            if self.trainer.is_global_zero:
                self.columns = self.run.save_history(self.rows)
            self.notify_readers({"epoch": row["epoch"], "step": row["step"]} | new)

    def add_row(self, epoch: int | None = None) -> None:
        """Ends the current row and writes it. Raises `Diverged` if its loss is not finite."""
        row = self.current_row(self.trainer.current_epoch if epoch is None else epoch)
        if self.validation is not None or not self.trainer.enable_validation:
            self.require_monitored_metric(metrics_of(row))
        bad_batches, self.validation = self.totals.bad_batches, None
        self.start_row()

        self.rows.append(row)
        if len(self.rows) > 1:
            self.step_losses = []
        if self.monitor.improves(row, self.best):
            self.best = row
        if self.trainer.is_global_zero and row.keys() <= set(self.columns):
            self.run.append_history(row, self.columns)
        elif self.trainer.is_global_zero:
            self.columns = self.run.save_history(self.rows)
        self.notify_readers(row)

        moment = when(self.axis, row[self.axis])
        if not math.isfinite(row.get(LOSS, 0)):
            raise Diverged(f"the loss is not finite {moment}")
        if bad_batches:
            message = "%s %s leaves out %d steps whose loss was not finite"
            log.warning(message, LOSS, moment, bad_batches)

    def current_row(self, epoch: int) -> Row:
        row: Row = {"epoch": epoch, "step": self.trainer.global_step} | (self.learning_rates or {})
        row |= self.train_values() | (self.validation or {})
        if self.code_version > 1:
            row[CODE_VERSION] = self.code_version
        # A module may keep its validation loss, and log it only in `on_train_epoch_end`.
        late = usual_names({name: row[name] for name in row if is_validation(name)}, "val")
        row |= {name: value for name, value in late.items() if name not in row}
        if math.isfinite(row.get(LOSS, 0)) and not has_finite_weights(self.trainer):
            row[LOSS] = math.nan  # The mean of the earlier batches would hide the divergence.
        return row

    def is_last(self, row: Row) -> bool:
        """Whether the run reaches `max_epochs` or `max_steps` with this row."""
        last_epoch = row["epoch"] + 1 == self.trainer.max_epochs and self.loop.epoch_is_over
        return last_epoch or row["step"] == self.trainer.max_steps

    def notify_readers(self, values: Row) -> None:
        if self.trainer.is_global_zero:
            for reader in callbacks_of(self.trainer, HistoryReader):
                reader.on_row_recorded(self.trainer, values)

    def require_monitored_metric(self, logged: Row) -> None:
        """A missing metric is an error if the user chose it, and a warning if it is the default."""
        if self.monitor.metric in logged or self.has_warned:
            return
        missing = f"monitor.metric={self.monitor.metric} is not logged. These are: "
        missing += ", ".join(logged)
        if self.monitor != Monitor():
            raise MetricNotLogged(missing)
        if self.trainer.enable_validation and self.trainer.is_global_zero:
            log.warning("%s. The last weights count as the best", missing)
        self.has_warned = True


class HistoryReader(Callback):
    """A callback with two more hooks, which `History` calls on rank 0."""

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self.history = History.of(trainer)

    def on_steps_recorded(self, trainer: Trainer, steps: StepValues) -> None:
        """Gets the values of the latest steps, about once a second."""

    def on_row_recorded(self, trainer: Trainer, row: Row) -> None:
        """Gets each new row, and also any values that are added to the last row later."""


def with_prefix_if_taken(values: Row, taken: Container[str], prefix: str) -> Row:
    """`values` with each name that is in `taken` changed to `<prefix>/<name>`."""
    renamed = {}
    for name, value in values.items():
        new_name = f"{prefix}/{name}" if name in taken else name
        while new_name != name and (new_name in values or new_name in taken):
            new_name = f"{prefix}/{new_name}"
        renamed[new_name] = value
    return renamed


def without_reserved_names(values: Row) -> Row:
    """`values` with the names of our own columns, such as `lr`, changed to `logged/lr`."""
    return with_prefix_if_taken(values, values.keys() - metrics_of(values).keys(), "logged")


def thinned(losses: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """The (step, loss) pairs, or evenly spaced ones if there are more than `MAX_STEP_LOSSES`."""
    if len(losses) <= MAX_STEP_LOSSES:
        return losses
    spacing = math.ceil(2 * losses[-1][0] / MAX_STEP_LOSSES)
    return list({step // spacing: (step, loss) for step, loss in losses}.values())


def has_finite_weights(trainer: Trainer) -> bool:
    """Whether all trainable weights are finite. A frozen one may be a mask of infinities."""
    parameters = trainer.lightning_module.parameters()
    trainable = (each for each in parameters if each.requires_grad and not is_lazy(each))
    weights = (local_shard(each.detach()) for each in trainable)
    # A finite sum is a quick proof. Only if it overflows must each value be tested.
    finite = all(each.sum().isfinite() or each.isfinite().all() for each in weights)
    return trainer.strategy.reduce_boolean_decision(finite, all=True)
