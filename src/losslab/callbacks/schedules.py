"""Learning-rate schedules as callbacks, so that they work with any module."""

import inspect
import math
from typing import Any, Literal

from hydra.utils import get_class
from pytorch_lightning import Callback, LightningModule, Trainer
from torch.optim import Optimizer, lr_scheduler
from torch.utils.hooks import RemovableHandle

from losslab.callbacks.history import History
from losslab.config.arguments import check_arguments
from losslab.curves.history import Monitor
from losslab.errors import UsageError, require
from losslab.lightning_patches.typed import callbacks_of, is_by_step


class Schedule(Callback):
    """Runs a scheduler, given by its name in `torch.optim.lr_scheduler` or by its import path.

    `T_max` and `total_steps` default to the run's length. `max_lr` defaults to the optimizer's
    learning rate.
    """

    needs_every_step = False

    def __init__(
        self, name: str, interval: Literal["epoch", "step"] = "epoch", **options: Any
    ) -> None:
        require(
            not name.endswith("ReduceLROnPlateau") or isinstance(self, Plateau),
            "scheduler.name=ReduceLROnPlateau needs a metric: use scheduler=plateau",
        )
        self.name, self.interval, self.options = name, interval, options
        self.saved: dict[str, Any] = {}
        self.scheduler: Any = None
        self.hook: RemovableHandle | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"scheduler": self.scheduler.state_dict()} if self.scheduler else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.saved = state_dict["scheduler"]

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Lightning restores the optimizer after this hook, so on resume the saved learning rates
        # replace the initial ones that building the scheduler sets.
        owner = type(module).__name__
        require(not trainer.lr_scheduler_configs, f"scheduler: {owner} builds its own")
        require(len(trainer.optimizers) == 1, f"scheduler: {owner} must have one optimizer")
        optimizer = trainer.optimizers[0]
        try:
            self.scheduler = self.build(trainer, optimizer, self.name, **self.options)
        except (ImportError, TypeError, ValueError) as error:
            given = ", ".join(f"scheduler.{key}={value}" for key, value in self.options.items())
            raise UsageError(f"scheduler.name={self.name}, {given}: {error}") from error
        if self.saved:
            self.scheduler.load_state_dict(self.saved)
        if self.interval == "step":
            # An optimizer hook fires once per update, even with gradient accumulation.
            self.hook = optimizer.register_step_post_hook(lambda *_: self.step(trainer))

    def build(self, trainer: Trainer, optimizer: Optimizer, name: str, **options: Any) -> Any:
        kind = getattr(lr_scheduler, name, None) or get_class(name)
        accepted = inspect.signature(kind).parameters
        if "schedulers" in options:  # SequentialLR and ChainedScheduler
            inner = options["schedulers"]
            options["schedulers"] = [self.build(trainer, optimizer, **each) for each in inner]
        for key in accepted.keys() & {"T_max", "total_steps"}:
            if options.get(key) is None:
                options[key] = self.run_length(trainer)
            require(options[key] >= 1, f"scheduler.{key} must be 1 or more")
        if "max_lr" in accepted:
            options.setdefault("max_lr", [group["lr"] for group in optimizer.param_groups])
        check_arguments("scheduler", kind, options)
        for key in options.keys() & {"eta_min", "gamma", "step_size", "div_factor"}:
            valid = options[key] > 0 or (key, options[key]) == ("eta_min", 0)
            require(valid, f"scheduler.{key}={options[key]} is out of range")
        return kind(optimizer=optimizer, **options)

    def run_length(self, trainer: Trainer) -> int:
        """The length of the run, in optimizer steps or in epochs depending on `interval`."""
        length = trainer.estimated_stepping_batches
        if self.interval == "epoch" and trainer.max_steps == -1:
            length = trainer.max_epochs or 0
        require(0 < length < math.inf, "scheduler: set trainer.max_epochs or trainer.max_steps")
        if self.interval == "epoch" and trainer.max_steps != -1:
            trainer.fit_loop.setup_data()
            per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
            length /= per_epoch
        return math.ceil(length)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.interval == "epoch":
            self.step(trainer)

    def step(self, trainer: Trainer, *metric: float) -> None:
        # Stochastic weight averaging adds a scheduler mid-run, which then sets the learning rate.
        if not trainer.lr_scheduler_configs:
            self.scheduler.step(*metric)

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.hook:
            self.hook.remove()


class WarmupCosineLR(lr_scheduler.LRScheduler):
    """Linear warmup to the optimizer's learning rate, then cosine decay to `min_lr` at the end.

    `warmup` is a number of steps if it is an int, and a fraction of the run if it is a float.
    """

    def __init__(
        self, optimizer: Optimizer, total_steps: int, warmup: int | float = 0.05, min_lr: float = 0
    ) -> None:
        is_fraction = isinstance(warmup, float)
        require(
            0 <= warmup <= (1 if is_fraction else math.inf),
            "scheduler.warmup must be a number of steps, or a fraction from 0 to 1",
        )
        require(min_lr >= 0, "scheduler.min_lr must be 0 or more")
        steps = round(warmup * total_steps) if is_fraction else warmup
        # The warmup leaves at least two steps: one at the peak and one at `min_lr`.
        self.warmup = max(0, min(steps, total_steps - 2))
        self.total_steps, self.min_lr = total_steps, min_lr
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        step = self.last_epoch
        if step < self.warmup:
            return [peak * (step + 1) / (self.warmup + 1) for peak in self.base_lrs]
        progress = min(1, (step - self.warmup) / max(1, self.total_steps - 1 - self.warmup))
        cosine = (1 + math.cos(math.pi * progress)) / 2
        return [peak * cosine + min(peak, self.min_lr) * (1 - cosine) for peak in self.base_lrs]


class StepDecay(Schedule):
    """Multiplies the learning rate by `drop` every `every` epochs.

    lr = initial lr * drop ** ((1 + epoch) // every), so each drop is one epoch before StepLR's.
    """

    needs_every_step = False

    def __init__(self, drop: float = 0.5, every: int = 10) -> None:
        require(0 < drop <= 1, "scheduler.drop must be above 0 and at most 1")
        require(every >= 1, "scheduler.every must be 1 or more")
        super().__init__("LambdaLR", lr_lambda=lambda epoch: drop ** ((1 + epoch) // every))


class Plateau(Schedule):
    """Keras's ReduceLROnPlateau, counted in validations."""

    needs_every_step = False

    def __init__(
        self,
        monitor: str = "val/loss",
        mode: Literal["min", "max"] | None = None,
        factor: float = 0.5,
        patience: int = 5,
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        require(0 < factor < 1, "scheduler.factor must be between 0 and 1")
        require(patience >= 0, "scheduler.patience must be 0 or more")
        require(min_delta >= 0, "scheduler.min_delta must be 0 or more")
        require(cooldown >= 0, "scheduler.cooldown must be 0 or more")
        require(min_lr >= 0, "scheduler.min_lr must be 0 or more")
        self.monitor = monitor
        # Keras cuts when the wait reaches `patience`, torch when it exceeds it. Keras also counts
        # the last epoch of a cooldown as waiting, and its `min_delta` is absolute.
        super().__init__(
            "ReduceLROnPlateau",
            mode=Monitor(monitor, mode).mode,
            factor=factor,
            patience=max(patience - 1, 0),
            threshold=min_delta,
            threshold_mode="abs",
            cooldown=max(cooldown - 1, 0),
            min_lr=min_lr,
            eps=0.0,
        )
        self.validated = False

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        require(trainer.enable_validation, "scheduler=plateau needs validation, which is off")

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.validated = trainer.state.fn == "fit" and not trainer.sanity_checking
        if is_by_step(trainer):
            self.on_train_epoch_end(trainer, module)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.validated:
            # The history's values cover all ranks, so that all change the learning rate together.
            logged: dict[str, Any] = dict(trainer.callback_metrics)
            for history in callbacks_of(trainer, History):
                logged |= history.latest
            missing = f"scheduler.monitor={self.monitor} is not logged. These are: {list(logged)}"
            require(self.monitor in logged, missing)
            self.step(trainer, float(logged[self.monitor]))
        self.validated = False
