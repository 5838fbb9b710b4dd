"""Records each row once. The chart, checkpoints, progress and TensorBoard all read this."""

import logging
import math
import time
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn.parameter import is_lazy

from losslab.callbacks.window import LOSS, RETURNED, Steps, Window, values_of
from losslab.curves.history import OTHER_LR_PREFIX, Axis, Monitor, Row, metrics_of, when
from losslab.curves.names import is_validation, usual_names
from losslab.errors import Diverged, UsageError, require
from losslab.lightning_patches.evaluation import share_evaluation
from losslab.lightning_patches.log_recorder import Source
from losslab.lightning_patches.loops import BetweenBatches, install_loops, out_of_time
from losslab.lightning_patches.sharded import local
from losslab.lightning_patches.typed import callbacks_of, is_by_step
from losslab.process.ranks import from_ranks, from_replicas
from losslab.runs.folder import Run
from losslab.runs.migration import upgrade_checkpoint

log = logging.getLogger(__name__)
READ_EVERY = 1.0  # seconds
MAX_FIRST_STEPS = 4000  # for the chart of a run that has one row


class History(BetweenBatches):
    """A row is a validation, or an epoch that had none, with the train means since the last row."""

    def __init__(self, monitor: Monitor | None = None) -> None:
        self.monitor = monitor or Monitor()
        self.rows: list[Row] = []
        self.best: Row | None = None
        self.started = self.warned = False
        self.step = -1  # at the start of the running batch

    @staticmethod
    def of(trainer: Trainer) -> "History":
        found = callbacks_of(trainer, History)
        require(found, "this callback reads the history: add History() to the callbacks")
        return found[0]

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self.trainer = trainer
        self.open_window()
        share_evaluation(trainer, module)
        if stage == "fit":
            self.loop = install_loops(trainer)
            self.run = Run(trainer.default_root_dir)
            self.axis: Axis = "step" if is_by_step(trainer) else "epoch"
            self.count = len(self.rows) if trainer.global_step else 0
            self.first_steps: list[tuple[int, float]] = []  # (step, loss)
            self.validation: Row | None = None  # one that has no row yet
            self.started = self.epoch_ending = False

    def open_window(self) -> None:
        self.window, self.read_at = Window(), time.monotonic()
        self.rates: Row | None = None  # at the window's first step
        self.computed: Row = {}

    def state_dict(self) -> dict[str, Any]:
        if not self.started:  # as when the learning-rate finder saves, before `on_fit_start`
            return {}
        self.read_queue()
        windows = from_ranks(self.window.state())
        state = {"first_steps": self.first_steps, "windows": windows, "rates": self.rates}
        return state | {"rows": len(self.rows)}

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, saved: dict) -> None:
        upgrade_checkpoint(saved)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.count, self.first_steps = state_dict["rows"], state_dict["first_steps"]
        self.rates, windows = state_dict.get("rates"), state_dict.get("windows", ())
        if len(windows) == self.trainer.world_size:
            self.window.load(windows[self.trainer.global_rank])

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        # A row is written before its checkpoint, so a kill can leave one that will be redone.
        self.rows = self.run.history()[: self.count] if self.count else []
        self.best = self.monitor.best(self.rows)
        self.columns = self.run.save_history(self.rows) if trainer.is_global_zero else []
        self.loop.tap.listener, self.started = self.hear, True
        self.loop.tap.metrics_logged.clear()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        for stopper in trainer.early_stopping_callbacks:
            possible = trainer.enable_validation or not stopper.monitor.startswith("val")
            require(possible, f"early_stopping watches {stopper.monitor}, but validation is off")

    # Training

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        self.step = trainer.global_step
        if self.rates is None:
            groups = [group for each in trainer.optimizers for group in each.param_groups]
            self.rates = {
                f"{OTHER_LR_PREFIX}{index}" if index else "lr": float(group["lr"])
                for index, group in enumerate(groups)
                if group.get("lr") is not None
            }

    def hear(self, source: Source, value: Tensor, weight: int) -> None:
        # In a step, the value belongs to the optimizer step that is under way.
        step = self.loop.global_step
        is_in_step = source.hook == "means" or step == self.step
        self.window.add(source, value, weight, step + is_in_step)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any
    ) -> None:
        if outputs and isinstance(loss := outputs.get("loss"), Tensor) and loss.numel() == 1:
            batches = trainer.accumulate_grad_batches  # Lightning has divided by this
            self.hear(RETURNED, loss * batches if batches > 1 else loss, self.loop.tap.samples())

    def on_between_batches(self, trainer: Trainer) -> None:
        broken = False
        if time.monotonic() - self.read_at > READ_EVERY:
            before = self.window.bad_batches
            self.read_queue()
            # Several ranks must stop together, so they wait for a row or a checkpoint.
            suspect = self.window.bad_batches > before and trainer.world_size == 1
            broken = suspect and not has_finite_weights(trainer)
        is_last = self.loop.done and not out_of_time(trainer)
        if self.validation is not None or broken or is_last:
            self.add_row()

    def read_queue(self) -> None:
        steps, self.read_at = self.window.read(), time.monotonic()
        if not self.rows:
            self.first_steps += steps.get(LOSS, ())
            if len(self.first_steps) > MAX_FIRST_STEPS:
                self.first_steps = thinned(self.first_steps)
        if self.trainer.is_global_zero and steps:
            for reader in callbacks_of(self.trainer, HistoryReader):
                reader.on_steps_recorded(self.trainer, steps)

    def train_values(self) -> Row:
        self.read_queue()
        metrics = self.loop.tap.metrics_logged
        has_batches = {name for _, name, _ in self.window.totals}
        for name, metric in metrics.items():
            # A metric covers the epoch so far, so by steps the mean of its batches is nearer.
            if metric.update_called and (self.axis == "epoch" or name not in has_batches):
                value = metric.compute()
                if isinstance(value, Tensor) and value.numel() == 1:
                    self.computed[name] = float(value)
        metrics.clear()
        return metrics_of(
            values_of(from_replicas(self.trainer, self.window.state()), self.computed)
        )

    def publish(self, values: Row) -> None:
        """For callbacks that watch a name, in place of the last batch's values."""
        metrics = self.trainer.callback_metrics
        metrics.update({k: torch.tensor(v, dtype=torch.float64) for k, v in values.items()})

    # Validation

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.stale = dict(trainer.callback_metrics)  # Lightning keeps old values there

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            return
        logged = trainer.callback_metrics
        values = {
            name: float(value)
            for name, value in logged.items()
            if value is not self.stale.get(name)
            and value.numel() == 1
            # Logging by step and by epoch at once adds a second name beside the plain one.
            and not ("_epoch" in name and "".join(name.rsplit("_epoch", 1)) in logged)
        }
        values = from_ranks(values)[0]  # so that all ranks decide alike
        usual = usual_names(values, "val")
        if trainer.sanity_checking:
            # With several loaders, a sanity check's values are not all published.
            is_complete = values and len(trainer.num_sanity_val_batches) == 1
            if is_complete and self.monitor.metric.startswith("val"):
                self.check_monitored(values | usual)
            return
        self.validation = metrics_of(usual | values)
        if self.axis == "step":
            self.publish({k: v for k, v in self.train_values().items() if k not in values})
        self.publish({name: value for name, value in usual.items() if name not in values})

    # Rows

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        values = self.train_values()  # now, as the module's own hook may reset its metrics
        self.publish({k: v for k, v in values.items() if k not in (self.validation or ())})
        self.epoch_ending, self.epoch = True, trainer.current_epoch

    def close_epoch(self, *args: Any, **kwargs: Any) -> None:
        """Due after the module's own `on_train_epoch_end`, which follows the callbacks'."""
        if not self.epoch_ending:
            return
        self.epoch_ending = False
        has_row = bool(self.rows) and self.rows[-1]["epoch"] == self.epoch
        if (
            self.validation is not None
            or (self.loop.epoch_is_over and not has_row)
            or not has_finite_weights(self.trainer)
        ):
            self.add_row(self.epoch)
        elif has_row:
            self.add_late_values()

    on_train_epoch_start = on_train_end = close_epoch

    def add_late_values(self) -> None:
        """What was logged at the end of an epoch joins that epoch's last row."""
        values, row = self.train_values(), self.rows[-1]
        new = {}
        for hook, name, reduction in list(self.window.totals):
            if hook == "on_train_epoch_end":
                del self.window.totals[hook, name, reduction]
                if name in values and name not in row:
                    new[name] = values[name]
        if new:
            row |= new
            if self.trainer.is_global_zero:
                self.columns = self.run.save_history(self.rows)
            self.announce({"epoch": row["epoch"], "step": row["step"]} | new)

    def add_row(self, epoch: int | None = None) -> None:
        """Raises if the run has diverged."""
        trainer, validation = self.trainer, self.validation
        row: Row = {"epoch": trainer.current_epoch if epoch is None else epoch}
        row |= {"step": trainer.global_step} | (self.rates or {})
        row |= self.train_values() | (validation or {})
        # A module may gather its validation loss, and log it only at the epoch's end.
        late = usual_names({name: row[name] for name in row if is_validation(name)}, "val")
        row |= {name: value for name, value in late.items() if name not in row}
        bad_batches, self.validation = self.window.bad_batches, None
        self.open_window()
        if validation is not None or not trainer.enable_validation:
            self.check_monitored(metrics_of(row))
        if math.isfinite(row.get(LOSS, 0)) and not has_finite_weights(trainer):
            row[LOSS] = math.nan  # a mean of the batches before they broke would hide it
        self.rows.append(row)
        if len(self.rows) > 1:
            self.first_steps = []
        if self.monitor.improves(row, self.best):
            self.best = row
        if trainer.is_global_zero and row.keys() <= set(self.columns):
            self.run.append_history(row, self.columns)
        elif trainer.is_global_zero:
            self.columns = self.run.save_history(self.rows)
        self.announce(row)
        place = when(self.axis, row[self.axis])
        if not math.isfinite(row.get(LOSS, 0)):
            raise Diverged(f"the loss is not finite {place}")
        if bad_batches:
            log.warning(
                "%s leaves out %d steps whose loss was not finite", f"{LOSS} {place}", bad_batches
            )

    def is_last(self, row: Row) -> bool:
        """Whether the run has reached its length with this row."""
        last_epoch = row["epoch"] + 1 == self.trainer.max_epochs and self.loop.epoch_is_over
        return last_epoch or row["step"] == self.trainer.max_steps

    def announce(self, values: Row) -> None:
        if self.trainer.is_global_zero:
            for reader in callbacks_of(self.trainer, HistoryReader):
                reader.on_row_recorded(self.trainer, values)

    def check_monitored(self, logged: Row) -> None:
        if self.monitor.metric in logged or self.warned:
            return
        missing = (
            f"monitor.metric={self.monitor.metric} is not logged. These are: {', '.join(logged)}"
        )
        if self.monitor != Monitor():
            raise UsageError(missing)
        if self.trainer.enable_validation and self.trainer.is_global_zero:
            log.warning("%s. The last weights count as the best", missing)
        self.warned = True


class HistoryReader(Callback):
    """A callback with two more hooks, which `History` calls on rank 0."""

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self.history = History.of(trainer)

    def on_steps_recorded(self, trainer: Trainer, steps: Steps) -> None:
        """About once a second."""

    def on_row_recorded(self, trainer: Trainer, row: Row) -> None:
        """Also with values that join the last row late, beside its epoch and step."""


def thinned(steps: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """About half of `MAX_FIRST_STEPS`: the last one of each stretch of equal length."""
    stretch = math.ceil(2 * steps[-1][0] / MAX_FIRST_STEPS)
    last_of = {step // stretch: (step, loss) for step, loss in steps}
    return list(last_of.values())


def has_finite_weights(trainer: Trainer) -> bool:
    """Those that train: a frozen one may be a mask of infinities."""
    parameters = trainer.lightning_module.parameters()
    weights = (
        local(each.detach()) for each in parameters if each.requires_grad and not is_lazy(each)
    )
    # A sum is far quicker than a test of each value, and can only err by overflowing.
    finite = all(each.sum().isfinite() or each.isfinite().all() for each in weights)
    return trainer.strategy.reduce_boolean_decision(finite, all=True)
