from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule
from torch import Tensor

from losslab.data.table import TableData
from losslab.models.supervised import Regressor

SKIPPED_HOOKS = ("on_before_zero_grad", "on_before_backward", "on_after_backward")


class ManySteps(Regressor):
    """Takes a whole epoch's steps in one call, for models far cheaper than Lightning's loop.

    It leaves the loop to Lightning with clipping, accumulation, another precision or other data,
    and when the module or a callback has one of the hooks that it would skip.
    """

    hooked = False

    @property  # type: ignore[misc]
    def automatic_optimization(self) -> bool:
        trainer = self._trainer
        return not (
            trainer is not None
            and isinstance(vars(trainer).get("datamodule"), TableData)
            and not trainer.gradient_clip_val
            and trainer.accumulate_grad_batches == 1
            and trainer.precision == "32-true"
            and not self.hooked
        )

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self.hooked = any(map(has_skipped_hook, [self, *vars(self.trainer)["callbacks"]]))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # Lightning counts manual and automatic steps apart, and a resume can change the kind.
        if loop := checkpoint.get("loops", {}).get("fit_loop"):
            automatic = loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"][
                "step"
            ]
            for steps in (automatic, loop["epoch_loop.manual_optimization.optim_step_progress"]):
                steps["total"] = dict.fromkeys(steps["total"], checkpoint["global_step"])

    # An argument of this name asks Lightning for the iterator in place of a batch.
    def training_step(self, dataloader_iter: Any) -> Tensor:  # type: ignore[override]
        if self.automatic_optimization:
            batch = self.trainer.precision_plugin.convert_input(next(dataloader_iter)[0])
            return self.step(self.trainer.strategy.batch_to_device(batch), "train")
        optimizer: Any = self.optimizers()
        steps_left = self.trainer.max_steps - self.global_step  # negative with no limit
        weights, losses = list(self.parameters()), []
        for batch, _, _ in dataloader_iter:
            for weight in weights:  # `zero_grad`, less wrappers that cost more than a layer
                weight.grad = None
            loss = self.step(batch, "train")
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
            if len(losses) == steps_left:
                break
        return torch.stack(losses)


def has_skipped_hook(owner: Callback | LightningModule) -> bool:
    base = Callback if isinstance(owner, Callback) else LightningModule
    hooks = {name: getattr(owner, name) for name in SKIPPED_HOOKS}
    return any(getattr(v, "__func__", v) is not getattr(base, k) for k, v in hooks.items())
