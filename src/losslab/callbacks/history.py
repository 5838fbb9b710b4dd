"""Records each epoch once. The chart, checkpoints, progress and TensorBoard all read this."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities.data import extract_batch_size
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import Tensor

from losslab.analysis.history import Monitor, Row, is_finite, metrics_of
from losslab.callbacks.declared import declared
from losslab.errors import Diverged, UsageError, require
from losslab.runs.folder import Run

LOSS = "train/loss"
READ_EVERY = 1.0  # seconds; reading a value waits for the GPU, so steps only queue theirs


class History(Callback):
    def __init__(self, monitor: Monitor | None = None) -> None:
        self.monitor = monitor or Monitor()
        self.rows: list[Row] = []
        self.best: Row | None = None
        self.first_steps: list[tuple[int, float]] = []  # (step, loss), for a one-epoch chart
        self.epochs = 0
        self.open_row: Row | None = None

    @staticmethod
    def of(trainer: Trainer) -> "History":
        found = callbacks_of(trainer, History)
        require(found, "this callback reads the history: add History() to the callbacks")
        return found[0]

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "first_steps": self.first_steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epochs, self.first_steps = state_dict["epochs"], state_dict["first_steps"]

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if stage == "fit":
            once = repr(trainer.val_check_interval) == "1.0" or trainer.limit_val_batches == 0
            require(once, "val_check_interval is not supported: the history has one row an epoch")
            self.epochs, self.first_steps, self.open_row = trainer.current_epoch, [], None

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.run = Run(trainer.default_root_dir)
        # A row is written before its checkpoint, so a kill can leave one that will be redone.
        self.rows = self.run.history()[: self.epochs] if self.epochs else []
        self.best = self.monitor.best(self.rows)
        if trainer.is_global_zero:
            self.columns = self.run.save_history(self.rows)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        for stopper in trainer.early_stopping_callbacks:
            possible = trainer.enable_validation or not stopper.monitor.startswith("val")
            require(possible, f"early_stopping watches {stopper.monitor}, but validation is off")

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.validated = True
        logged = trainer.callback_metrics
        if trainer.sanity_checking and logged and self.monitor.metric.startswith("val"):
            self.require_monitored(logged)

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.close_epoch(trainer)
        self.stale = dict(trainer.callback_metrics)  # Lightning keeps old epochs' values there
        self.queued: dict[str, list[tuple[Tensor, int]]] = defaultdict(list)
        self.queued_steps: list[int] = []
        self.totals: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])  # sum, weight
        self.validated, self.read_at = False, time.monotonic()
        group = trainer.optimizers[0].param_groups[0]
        self.rate = {"lr": float(group["lr"])} if group.get("lr") is not None else {}

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        values = self.fresh(trainer)
        if LOSS not in values and outputs and outputs.get("loss") is not None:
            loss, batches = outputs["loss"], trainer.accumulate_grad_batches
            values[LOSS] = loss * batches if batches > 1 else loss  # Lightning has divided it
        try:
            size = extract_batch_size(batch)
        except MisconfigurationException:  # a batch with no tensor in it
            size = 1
        for name, value in values.items():
            self.queued[name].append((value, size))
        step = trainer.global_step
        if LOSS in values:  # a module that takes many steps in a call returns a loss for each
            self.queued_steps += range(step + 1 - values[LOSS].numel(), step + 1)
        if step == trainer.max_steps:
            trainer.should_stop = True  # which, unlike max_steps alone, validates the last part
        if time.monotonic() - self.read_at > READ_EVERY:
            self.read_queue(trainer)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.read_queue(trainer)
        # In place of the last batch's values, for other callbacks to see too.
        means = over_ranks({name: total / n for name, (total, n) in self.totals.items()})
        for name, mean in means.items():
            trainer.callback_metrics[name] = torch.tensor(mean, dtype=torch.float64)
        self.epochs = trainer.current_epoch + 1
        self.open_row = {"epoch": trainer.current_epoch, "step": trainer.global_step} | self.rate

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.close_epoch(trainer)

    def close_epoch(self, trainer: Trainer) -> None:
        """Called after the module's own `on_train_epoch_end`, which follows the callbacks'."""
        if self.open_row is None:
            return
        logged = over_ranks({name: float(value) for name, value in self.fresh(trainer).items()})
        row, self.open_row = self.open_row | metrics_of(logged), None
        if self.validated or (not trainer.enable_validation and self.monitor != Monitor()):
            self.require_monitored(metrics_of(row))
        weights = [weight.detach() for weight in trainer.lightning_module.parameters()]
        if is_finite(row) and not all(weight.sum().isfinite() for weight in weights):
            row[LOSS] = math.nan  # the epoch's last step broke them, and no loss has shown it yet
        self.rows.append(row)
        if len(self.rows) > 1:
            self.first_steps = []
        if self.monitor.improves(row, self.best):
            self.best = row
        if trainer.is_global_zero:
            if row.keys() <= set(self.columns):
                self.run.append_history(row, self.columns)
            else:
                self.columns = self.run.save_history(self.rows)
            for reader in callbacks_of(trainer, HistoryReader):
                reader.on_epoch_recorded(trainer)
        if not is_finite(row):
            raise Diverged(f"the loss is not finite in epoch {row['epoch']}")

    def fresh(self, trainer: Trainer) -> dict[str, Tensor]:
        logged = trainer.callback_metrics
        return {
            name: value
            for name, value in logged.items()
            if value is not self.stale.get(name) and value.numel() == 1
            # Logging by step and by epoch at once adds two names beside the plain one.
            if not (name.endswith(("_step", "_epoch")) and name.rpartition("_")[0] in logged)
        }

    def read_queue(self, trainer: Trainer) -> None:
        steps: dict[int, float] = {}
        for name, queue in self.queued.items():
            values = torch.cat([value.detach().flatten() for value, _ in queue]).tolist()
            sizes = [size for value, size in queue for _ in range(value.numel())]
            self.totals[name][0] += sum(v * size for v, size in zip(values, sizes, strict=True))
            self.totals[name][1] += sum(sizes)
            if name == LOSS:
                steps = dict(zip(self.queued_steps, values, strict=True))
        self.queued.clear()
        self.queued_steps.clear()
        self.read_at = time.monotonic()
        if trainer.world_size == 1 and not all(map(math.isfinite, steps.values())):
            trainer.should_stop = True  # several ranks must stop together, at the epoch's end
        if not self.rows:
            self.first_steps += steps.items()
        if trainer.is_global_zero:
            for reader in callbacks_of(trainer, HistoryReader):
                reader.on_steps_recorded(trainer, steps)

    def require_monitored(self, logged: Mapping[str, Any]) -> None:
        if self.monitor.metric not in logged:
            metric, names = self.monitor.metric, ", ".join(logged)
            raise UsageError(f"monitor.metric={metric} is not logged. These are: {names}")


class HistoryReader(Callback):
    """A callback with two more hooks, which `History` calls on rank 0."""

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self.history = History.of(trainer)

    def on_steps_recorded(self, trainer: Trainer, losses: dict[int, float]) -> None:
        pass

    def on_epoch_recorded(self, trainer: Trainer) -> None:
        pass


def callbacks_of(trainer: Trainer, kind: type) -> list[Any]:
    return [callback for callback in declared(trainer).callbacks if isinstance(callback, kind)]


def over_ranks(values: Row) -> Row:
    """Plain means are right: ranks train on equal shares, and each validates on everything."""
    if not torch.distributed.is_initialized():
        return values
    ranks: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(ranks, values)
    found = {name: [rank[name] for rank in ranks if name in rank] for name in ranks[0]}
    return {name: sum(each) / len(each) for name, each in found.items()}
