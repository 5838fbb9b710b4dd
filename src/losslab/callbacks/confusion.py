from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torchmetrics.functional.classification import multiclass_confusion_matrix


class Confusion(Callback):
    """Counts true against predicted classes while testing, from the model's own outputs."""

    def __init__(self, classes: int) -> None:
        self.counts = torch.zeros(classes, classes, dtype=torch.long)
        self.scores: Any = None

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.hook = module.register_forward_hook(lambda _, __, out: setattr(self, "scores", out))

    def on_test_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        scores, self.scores, classes = self.scores, None, len(self.counts)
        if classes > 1 and isinstance(batch, list | tuple):
            scores = module(batch[0]) if scores is None else scores  # the step bypassed `forward`
            self.counts += multiclass_confusion_matrix(scores.argmax(1), batch[1], classes).cpu()

    def on_test_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.hook.remove()
