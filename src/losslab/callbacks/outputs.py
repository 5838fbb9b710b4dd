from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities import CombinedLoader
from torch import Tensor
from torch.utils.data import DataLoader, SequentialSampler

from losslab.data.batches import samples_of
from losslab.models.supervised import Supervised

WORST_PICTURES = 24


class Outputs(Callback):
    """Keeps each test sample's target, prediction and loss, where batches are (inputs, targets)."""

    def __init__(self, classes: int) -> None:
        self.classes = classes
        self.parts: list[dict[str, Tensor]] = []
        self.pictures: list[tuple[bool, float, int, Tensor]] = []  # wrong, loss, number, pixels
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
        if output is None:  # the step went round `forward`, which may not even exist
            with suppress(NotImplementedError, RuntimeError, TypeError):
                output, self.output = module(x), None
        if not isinstance(output, Tensor) or not (part := self.scored(output.float(), y)):
            return
        if isinstance(module, Supervised):
            part["loss"] = losses_by_score(module, output, y)
        part = {name: values.cpu() for name, values in part.items()}
        if self.classes and x.dim() == 4 and x.shape[1] in (1, 3):
            wrong = (part["predicted"] != part["true"]).tolist()
            self.pictures += zip(
                wrong,
                part["loss"].tolist(),
                range(self.count, self.count + len(y)),
                x.float().cpu(),
                strict=True,
            )
            worst = sorted(self.pictures, key=lambda each: each[:2], reverse=True)[:WORST_PICTURES]
            self.pictures = [(*rest, pixels.clone()) for *rest, pixels in worst]  # type: ignore[misc]
        self.parts.append(part)
        self.count += len(y)

    def scored(self, output: Tensor, y: Tensor) -> dict[str, Tensor] | None:
        """None unless there is one class, or a few numbers, for each sample."""
        if self.classes == 2 and output.numel() == y.numel() == len(y):  # one logit
            output, y = torch.stack([0 * output.flatten(), output.flatten()], 1), y.flatten().long()
        if self.classes and output.shape == (len(y), self.classes) and y.dim() == 1:
            chance, predicted = output.softmax(1).max(1)
            loss = F.cross_entropy(output, y, reduction="none")
            return {"true": y, "predicted": predicted, "probability": chance, "loss": loss}
        if (
            not self.classes
            and output.numel() == y.numel()
            and output.dim() <= 2
            and y.is_floating_point()
        ):
            output, y = output.reshape(len(y), -1), y.reshape(len(y), -1).float()
            return {"true": y, "predicted": output, "loss": (output - y).square().mean(1)}
        return None

    def on_test_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.hook.remove()

    def columns(self) -> dict[str, Any]:
        return {
            name: torch.cat([part[name] for part in self.parts]).numpy() for name in self.parts[0]
        }


def losses_by_score(module: Supervised, output: Tensor, target: Tensor) -> Tensor:
    """The model's own loss, of each sample alone."""

    def loss(one_output: Tensor, one_target: Tensor) -> Any:
        scores = module.score(one_output[None].float(), one_target[None])
        return scores if isinstance(scores, Tensor) else scores["loss"]

    try:
        return torch.vmap(loss)(output, target)
    except RuntimeError:  # a `score` that branches on its values
        return torch.stack([loss(*pair) for pair in zip(output, target, strict=True)])
