"""Takes a whole epoch's steps in one call, as Lightning's loop costs more than this MLP's step."""

import logging
import warnings
from functools import partial
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.utilities.model_helpers import is_overridden

from losslab.lightning_patches.typed import is_by_step, typed_trainer
from losslab.models import Regressor
from losslab_examples.fence.data import FenceData

log = logging.getLogger("losslab")
# The hooks that the fast path would skip. `configure_optimizers` may bring a scheduler to step.
SKIPPED_HOOKS = """backward configure_gradient_clipping configure_optimizers on_after_backward
    on_after_batch_transfer on_before_backward on_before_batch_transfer on_before_zero_grad
    on_train_batch_end on_train_batch_start optimizer_step optimizer_zero_grad training_step
    transfer_batch_to_device""".split()  # noqa: SIM905
warnings.filterwarnings("ignore", ".*`dataloader_iter` (step flavor|argument)")


class ManySteps(Regressor):
    many_steps = False

    def configure_callbacks(self) -> list[Callback]:
        """Chooses the training step. This is the last hook before Lightning inspects that."""
        vars(self).pop("training_step", None)
        obstacles = self.obstacles() if self.many_steps else []
        if obstacles and self.trainer.state.fn == "fit":
            log.info(
                "model.many_steps is off, which is slower, because of %s", ", ".join(obstacles)
            )
        self.automatic_optimization = not self.many_steps or bool(obstacles)
        if not self.automatic_optimization:
            vars(self)["training_step"] = self.train_epoch
        return []

    def obstacles(self) -> list[str]:
        """Whatever needs Lightning to take each step. A callback does, unless its class says not."""
        trainer = typed_trainer(self.trainer)
        needs_each_step = {
            "trainer.gradient_clip_val": trainer.gradient_clip_val,
            "trainer.accumulate_grad_batches": trainer.accumulate_grad_batches != 1,
            "trainer.precision": trainer.precision != "32-true",
            "trainer.val_check_interval": is_by_step(trainer),
            "the data": type(trainer.datamodule) is not FenceData,
        }
        needs_each_step |= {hook: is_overridden(hook, self, Regressor) for hook in SKIPPED_HOOKS}
        for kind in map(type, trainer.callbacks):
            needs_each_step[kind.__name__] = vars(kind).get("needs_every_step", True)
        return [name for name, does in needs_each_step.items() if does]

    def train_epoch(self, dataloader_iter: Any) -> None:  # Lightning goes by this argument's name.
        optimizer: Any = self.optimizers()
        weights = list(self.parameters())

        def gradients(batch: Any) -> Any:
            for weight in weights:  # `zero_grad` would cost more than a layer does.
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
