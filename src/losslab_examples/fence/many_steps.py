"""An epoch's steps in one call, because Lightning's loop costs several times this MLP's step."""

import warnings
from functools import partial
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.utilities.model_helpers import is_overridden

from losslab.lightning_patches.typed import is_by_step, typed_trainer
from losslab.models import Regressor
from losslab_examples.fence.data import FenceData

# What Lightning would call for each batch. `configure_optimizers` may bring a scheduler.
SKIPPED = """backward configure_gradient_clipping configure_optimizers on_after_backward
    on_after_batch_transfer on_before_backward on_before_batch_transfer on_before_zero_grad
    on_train_batch_end on_train_batch_start optimizer_step optimizer_zero_grad training_step
    transfer_batch_to_device""".split()  # noqa: SIM905
PATIENT = (
    "losslab.callbacks",
    "losslab.training",
    "losslab.sweeps",
    __package__,
)  # callbacks that need no batch
warnings.filterwarnings("ignore", ".*`dataloader_iter` (step flavor|argument)")


class ManySteps(Regressor):
    many_steps = False

    def configure_callbacks(self) -> list[Callback]:  # the one hook before Lightning picks a loop
        vars(self).pop("training_step", None)
        self.automatic_optimization = not self.many_steps or self.needs_lightnings_loop()
        if not self.automatic_optimization:
            vars(self)["training_step"] = self.train_epoch
        return []

    def needs_lightnings_loop(self) -> bool:
        trainer = typed_trainer(self.trainer)
        return (
            bool(trainer.gradient_clip_val)
            or (trainer.accumulate_grad_batches, trainer.precision) != (1, "32-true")
            or is_by_step(trainer)
            or type(trainer.datamodule) is not FenceData
            or any(is_overridden(hook, self, Regressor) for hook in SKIPPED)
            or any(not type(each).__module__.startswith(PATIENT) for each in trainer.callbacks)
        )

    def train_epoch(self, dataloader_iter: Any) -> None:  # this name asks for the iterator
        optimizer: Any = self.optimizers()
        weights = list(self.parameters())

        def gradients(batch: Any) -> Any:
            for weight in weights:  # `zero_grad`, less wrappers that cost more than a layer
                weight.grad = None
            loss = self.step(batch, "train")
            loss.backward()
            return loss

        for batch, _, _ in dataloader_iter:
            optimizer.step(partial(gradients, batch))
            if self.global_step == self.trainer.max_steps:
                break

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # Lightning counts manual and automatic steps apart, and a resume can change the kind.
        if loop := checkpoint.get("loops", {}).get("fit_loop"):
            automatic = loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]
            manual = loop["epoch_loop.manual_optimization.optim_step_progress"]
            for steps in (automatic["step"], manual):
                steps["total"] = dict.fromkeys(steps["total"], checkpoint["global_step"])
