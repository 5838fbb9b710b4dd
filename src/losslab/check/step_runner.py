"""Runs a module's steps by hand inside a Trainer, and restores its weights afterwards."""

import copy
import inspect
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.utilities import CombinedLoader
from torch import Tensor

from losslab.check.batch_contents import as_float64, largest_tensor, tensors_in
from losslab.check.trace import Trace, Tracer, same_values
from losslab.data.info import DataInfo
from losslab.lightning_patches.typed import typed_trainer
from losslab.process.random_state import seed_all

# Reading from a loader stops at the first of these limits.
MAX_BATCHES, MAX_VALUES, MAX_SECONDS = 2000, 40_000_000, 2.5


class Skipped(Exception):
    """Raised when a probe does not apply to this model or data. The message says why."""


class StepRunner:
    """A module in a running Trainer, with its first batches and a copy of its initial state."""

    def __init__(
        self, trainer: Trainer, module: LightningModule, warms_up: bool, lr_key: str | None
    ) -> None:
        self.trainer, self.module, self.warms_up = trainer, module, warms_up
        self.lr_key = lr_key  # the config key that sets the learning rate, if there is one
        self.info = DataInfo.of(typed_trainer(trainer).datamodule)
        self.train = self.read(CombinedLoader(trainer.train_dataloader, "max_size_cycle"))
        self.val = self.read_validation()
        # The first step gives lazy layers their shapes, so it must precede copying the weights.
        self.first_step = self.trace(self.train[0], detailed=True)
        self.initial_weights = copy.deepcopy(module.state_dict())
        self.optimizer_states = [copy.deepcopy(each.state_dict()) for each in trainer.optimizers]

    def read(self, loader: CombinedLoader, limit: int = MAX_BATCHES) -> list[Any]:
        """The loader's first batches, converted and moved to the device as for a real step."""
        batches, values, deadline = [], 0, time.monotonic() + MAX_SECONDS
        for batch, _, _ in loader:
            batch = self.trainer.precision_plugin.convert_input(batch)
            batch = self.module._on_before_batch_transfer(batch)
            batches.append(copied(self.trainer.strategy.batch_to_device(batch)))
            values += sum(each.numel() for each in tensors_in(batch))
            if len(batches) >= limit or values > MAX_VALUES or time.monotonic() > deadline:
                break
        return batches

    def read_validation(self, limit: int = MAX_BATCHES) -> list[Any]:
        if (loaders := self.trainer.val_dataloaders) is None:
            return []
        with self.validating():
            return self.read(CombinedLoader(CombinedLoader(loaders).flattened[0]), limit)

    @contextmanager
    def validating(self) -> Iterator[None]:
        """Puts the Trainer and the module in validation mode, without gradients."""
        modes = {part: part.training for part in self.module.modules()}
        self.trainer.validating = True
        self.module.on_validation_model_eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.trainer.training = True
            for part, mode in modes.items():
                part.training = mode

    def step(self, batch: Any, hook: str = "training_step") -> Tensor | None:
        """Calls the hook on a copy of the batch. Returns its loss, or None if it gives none."""
        step = getattr(self.module, hook)
        # `self.log` needs to know which hook and which batch it is called in.
        self.module._current_fx_name = hook
        self.trainer._logger_connector.on_batch_start(batch)
        parameters = inspect.signature(step).parameters.values()
        required = sum(each.default is each.empty for each in parameters)
        arguments = (copied(batch), 0, 0)  # batch, batch_idx, dataloader_idx
        with self.trainer.precision_plugin.train_step_context():
            output = step(*arguments[: max(1, required)])
        loss = output.get("loss") if isinstance(output, dict) else output
        return loss if isinstance(loss, Tensor) and loss.numel() == 1 else None

    def trace(
        self, batch: Any, hook: str = "training_step", seed: int = 0, detailed: bool = False
    ) -> Trace:
        """Runs one step and returns a record of what it computed, including any error."""
        seed_all(seed)
        tracer = Tracer(self.module, batch, detailed)
        try:
            with tracer:
                tracer.trace.loss = self.step(batch, hook)
        except Exception as error:  # The error is kept because a probe may explain it.
            tracer.trace.error = error
        return tracer.trace

    def trace_in_eval_mode(self, batch: Any, seed: int = 0) -> Trace:
        """Traces `training_step` in eval mode, where dropout and batch statistics are off."""
        self.require_automatic_optimization()
        with self.validating():
            self.trainer.training = True
            return self.trace(batch, seed=seed)

    def reset(self, weights: dict[str, Any] | None = None) -> None:
        """Restores the optimizers, the seed and the weights (by default the initial ones)."""
        self.module.load_state_dict(weights or self.initial_weights)
        self.module.zero_grad()
        for optimizer, state in zip(self.trainer.optimizers, self.optimizer_states, strict=True):
            optimizer.load_state_dict(copy.deepcopy(state))
        seed_all(0)

    def require_step(self) -> None:
        if self.first_step.error:
            raise Skipped("training_step raises an error")

    def require_automatic_optimization(self) -> None:
        if not self.module.automatic_optimization:
            raise Skipped("the module steps its own optimizers")

    def require_known_loss(self) -> None:
        if not self.first_step.losses:
            self.require_step()
            raise Skipped("the loss is neither a common torch loss nor based on output - target")

    @cached_property
    def reconstructs(self) -> bool:
        """Whether the loss's target is the model's own input, as in an autoencoder."""
        pairs = zip(self.first_step.losses, self.first_step.layers[:1], strict=False)
        return any(same_values(call.target, layer.input) for call, layer in pairs)

    @cached_property
    def target_index(self) -> int | None:
        """The target's index among a batch's tensors, or None if there is no separate target.

        The target is the tensor that the loss receives, or else the last one.
        """
        tensors = tensors_in(self.train[0])
        if self.reconstructs or len(tensors) < 2:
            return None
        for call in self.first_step.losses[:1]:
            for index in reversed(range(len(tensors))):
                if same_values(call.target, tensors[index]):
                    return index
        return len(tensors) - 1

    @cached_property
    def input_index(self) -> int:
        """The input's index among a batch's tensors: the largest one apart from the target."""
        tensors = tensors_in(self.train[0])
        if not tensors:
            raise Skipped("a batch contains no tensor")
        others = [each for at, each in enumerate(tensors) if at != self.target_index]
        largest = largest_tensor(others)
        return next(at for at, each in enumerate(tensors) if each is largest)

    def inputs(self, batches: list[Any]) -> list[Tensor]:
        return [tensors_in(batch)[self.input_index] for batch in batches]

    def targets(self, batches: list[Any]) -> list[Tensor]:
        if self.target_index is None:
            raise Skipped("a batch contains no targets")
        return [tensors_in(batch)[self.target_index] for batch in batches]

    def with_input(self, batch: Any, x: Tensor) -> Any:
        old = tensors_in(batch)[self.input_index]
        return apply_to_collection(
            batch, Tensor, lambda each: x if each is old else each, allow_frozen=True
        )

    def column_label(self, index: int, count: int) -> str:
        names = self.info.columns or []
        return f"column {names[index]!r}" if len(names) == count else f"column {index}"


def copied(batch: Any) -> Any:
    return apply_to_collection(batch, Tensor, lambda each: each.detach().clone(), allow_frozen=True)


def concat_flat(tensors: list[Tensor]) -> Tensor:
    return torch.cat([each.flatten() for each in tensors])


def rms(x: Tensor) -> float:
    """The root mean square of the values."""
    return float(as_float64(x).square().mean().sqrt())
