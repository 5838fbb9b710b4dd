from typing import Any

import torch
from torch import Tensor

from losslab.data.table import TableData
from losslab.models.supervised import Regressor


class ManySteps(Regressor):
    """Takes a whole epoch's steps in one call, for models far cheaper than Lightning's loop.

    With clipping, accumulation, another precision or other data, it leaves the loop to Lightning.
    """

    @property  # type: ignore[misc]
    def automatic_optimization(self) -> bool:
        trainer = self._trainer
        return not (
            trainer is not None
            and isinstance(vars(trainer).get("datamodule"), TableData)
            and not trainer.gradient_clip_val
            and trainer.accumulate_grad_batches == 1
            and trainer.precision == "32-true"
        )

    # An argument of this name asks Lightning for the iterator in place of a batch.
    def training_step(self, dataloader_iter: Any) -> Tensor:  # type: ignore[override]
        if self.automatic_optimization:
            batch = self.trainer.precision_plugin.convert_input(next(dataloader_iter)[0])
            return self.step(self.trainer.strategy.batch_to_device(batch), "train")
        optimizer: Any = self.optimizers()
        steps_left = self.trainer.max_steps - self.global_step  # negative with no limit
        losses = []
        for batch, _, _ in dataloader_iter:
            optimizer.zero_grad()
            loss = self.step(batch, "train")
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
            if len(losses) == steps_left:
                break
        return torch.stack(losses)
