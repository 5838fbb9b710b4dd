"""A callback that collects per-sample predictions and losses during `losslab evaluate`."""

from contextlib import suppress
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities import CombinedLoader
from torch import Tensor
from torch.utils.data import DataLoader, SequentialSampler

from losslab.data.batches import samples_of
from losslab.inference.logits import two_scores
from losslab.models.supervised import Supervised

MAX_WORST_IMAGES = 24


class ScoredImage(NamedTuple):
    is_wrong: bool
    loss: float
    sample_index: int  # in the test set
    pixels: Tensor


class Outputs(Callback):
    """Records each test sample's target, prediction and loss, if batches are (inputs, targets)."""

    def __init__(self, classes: int) -> None:
        self.classes = classes
        self.parts: list[dict[str, Tensor]] = []
        self.images: list[ScoredImage] = []  # the worst predictions so far
        self.output: Any = None
        self.names: Any = None
        self.count = 0

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.hook = module.register_forward_hook(lambda _, __, out: setattr(self, "output", out))
        loader = CombinedLoader(trainer.test_dataloaders).flattened[0]
        in_order = isinstance(loader, DataLoader) and isinstance(loader.sampler, SequentialSampler)
        if in_order and (samples := samples_of(loader)) is not None:
            self.names = samples.names

    def on_test_batch_end(
        self,
        trainer: Trainer,
        module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        output, self.output = self.output, None
        is_pair = isinstance(batch, list | tuple) and len(batch) > 1
        if dataloader_idx or not is_pair or not all(isinstance(each, Tensor) for each in batch[:2]):
            return
        x, y = batch[:2]
        if output is None:  # `test_step` did not call the module, which may have no `forward`.
            with suppress(NotImplementedError, RuntimeError, TypeError):
                output, self.output = module(x), None
        if not isinstance(output, Tensor) or not (part := self.score_batch(widened(output), y)):
            return
        if isinstance(module, Supervised):
            part["loss"] = per_sample_losses(module, output, y)
        part = {name: values.cpu() for name, values in part.items()}
        if self.classes and x.dim() == 4 and x.shape[1] in (1, 3):
            self.keep_worst_images(x, part)
        self.parts.append(part)
        self.count += len(y)

    def keep_worst_images(self, x: Tensor, part: dict[str, Tensor]) -> None:
        wrong = (part["predicted"] != part["true"]).tolist()
        indices = range(self.count, self.count + len(wrong))
        new = zip(wrong, part["loss"].tolist(), indices, x.float().cpu(), strict=True)
        images = self.images + [ScoredImage(*each) for each in new]
        images.sort(key=lambda each: (each.is_wrong, each.loss), reverse=True)
        worst = images[:MAX_WORST_IMAGES]
        # The pixels are copied, because a view would keep its whole batch in memory.
        self.images = [each._replace(pixels=each.pixels.clone()) for each in worst]

    def score_batch(self, output: Tensor, y: Tensor) -> dict[str, Tensor] | None:
        """Each sample's target, prediction and loss.

        Returns None unless each sample's target is a single class or a vector of numbers.
        """
        if self.classes == 2 and output.numel() == y.numel() == len(y):
            output, y = two_scores(output), y.flatten().long()
        if self.classes and output.shape == (len(y), self.classes) and y.dim() == 1:
            probability, predicted = output.softmax(1).max(1)
            loss = F.cross_entropy(output, y, reduction="none")
            return {"true": y, "predicted": predicted, "probability": probability, "loss": loss}
        is_like_target = output.numel() == y.numel() and output.dim() <= 2
        if not self.classes and is_like_target and y.is_floating_point():
            output, y = output.reshape(len(y), -1), y.reshape(len(y), -1).to(output)
            return {"true": y, "predicted": output, "loss": (output - y).square().mean(1)}
        return None

    def on_test_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.hook.remove()

    def columns(self) -> dict[str, Any]:
        return {
            name: torch.cat([part[name] for part in self.parts]).numpy() for name in self.parts[0]
        }


def widened(output: Tensor) -> Tensor:
    """The output in float32, unless it has more precision than that."""
    return output if output.dtype == torch.float64 else output.float()


def per_sample_losses(module: Supervised, output: Tensor, target: Tensor) -> Tensor:
    """The per-sample losses, from calling the module's `score` on one sample at a time."""

    def loss(one_output: Tensor, one_target: Tensor) -> Any:
        scores = module.score(widened(one_output[None]), one_target[None])
        return scores if isinstance(scores, Tensor) else scores["loss"]

    try:
        return torch.vmap(loss)(output, target)
    except RuntimeError:  # `vmap` cannot handle a `score` that branches on tensor values.
        return torch.stack([loss(*pair) for pair in zip(output, target, strict=True)])
