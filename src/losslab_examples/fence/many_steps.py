from functools import partial
from typing import Any

import torch
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import GradientAccumulationScheduler, StochasticWeightAveraging
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import Tensor

from losslab.data.batches import Batch
from losslab.data.full_batch import FullBatchData
from losslab.models.supervised import Regressor

# What Lightning calls for each batch, and `many_steps` would not. A module's own
# `configure_optimizers` may bring a scheduler.
SKIPPED = """
    backward configure_gradient_clipping configure_optimizers on_after_backward
    on_after_batch_transfer on_before_backward on_before_batch_transfer on_before_zero_grad
    on_train_batch_end on_train_batch_start optimizer_step optimizer_zero_grad training_step
    transfer_batch_to_device
""".split()  # noqa: SIM905


class ManySteps(Regressor):
    """Takes a whole epoch's steps in one call, for models far cheaper than Lightning's loop.

    It leaves the loop to Lightning with clipping, accumulation, another precision or other data,
    and when the module, the data or a callback has a say in each step.
    """

    needs_loop = True

    @property  # type: ignore[misc]
    def automatic_optimization(self) -> bool:
        trainer = self._trainer
        if self.needs_loop or trainer is None:
            return True
        # Not left to `setup`: Lightning checks these two before it, also in a second fit.
        return bool(trainer.gradient_clip_val) or trainer.accumulate_grad_batches > 1

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            vars(self).pop("training_step", None)
            data, callbacks = (vars(self.trainer).get(name) for name in ("datamodule", "callbacks"))
            self.needs_loop = (
                not isinstance(data, FullBatchData)
                or self.trainer.precision != "32-true"
                or overrides(self, ManySteps)
                or overrides(data, FullBatchData)
                or any(map(follows_each_step, callbacks or ()))
            )
            if not self.automatic_optimization:
                vars(self)["training_step"] = self.many_steps

    # An argument of this name asks Lightning for the iterator in place of a batch.
    def many_steps(self, dataloader_iter: Any) -> Tensor:
        optimizer: Any = self.optimizers()
        steps_left = self.trainer.max_steps - self.global_step  # negative with no limit
        weights, losses = list(self.parameters()), {}

        def gradients(batch: Batch, step: int) -> Tensor:
            for weight in weights:  # `zero_grad`, less wrappers that cost more than a layer
                weight.grad = None
            loss = self.step(batch, "train")
            loss.backward()
            losses[step] = loss.detach()
            return loss

        for batch, step, _ in dataloader_iter:
            optimizer.step(partial(gradients, batch, step))
            if len(losses) == steps_left:
                break
        return torch.stack(list(losses.values()))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # Lightning counts manual and automatic steps apart, and a resume can change the kind.
        if loop := checkpoint.get("loops", {}).get("fit_loop"):
            automatic = loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]
            manual = loop["epoch_loop.manual_optimization.optim_step_progress"]
            for steps in (automatic["step"], manual):
                steps["total"] = dict.fromkeys(steps["total"], checkpoint["global_step"])


def overrides(owner: object, base: type) -> bool:
    return any(is_overridden(name, owner, base) for name in SKIPPED if hasattr(base, name))


def follows_each_step(callback: Callback) -> bool:
    if isinstance(callback, GradientAccumulationScheduler | StochasticWeightAveraging):
        return True
    return overrides(callback, Callback) and not getattr(callback, "takes_many_steps", False)
