"""A model's loss along two filter-normalised random directions (Li et al. 2018)."""

from collections.abc import Iterable, Sized
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from pytorch_lightning import LightningDataModule, LightningModule
from pytorch_lightning.utilities import CombinedLoader
from pytorch_lightning.utilities.data import extract_batch_size
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import Tensor

from losslab.config import RunConfig
from losslab.curves.names import usual_names
from losslab.data.batches import dataset_of
from losslab.errors import require
from losslab.process.random_state import seed_all
from losslab.training.build import for_trainer, seed_for_setup
from losslab.training.trainers import build_tester


class LossSurface:
    def __init__(
        self,
        config: RunConfig,
        model: LightningModule,
        data: LightningDataModule,
        samples: int,
        seed: int,
    ) -> None:
        require(is_overridden("validation_step", model), "surface needs a validation_step")
        seed_for_setup(config)
        source = for_trainer(data) or model
        source.prepare_data()
        source.setup("fit")
        seed_all(seed)
        self.batches = {
            "train/loss": take(source.train_dataloader(), samples),
            "val/loss": take(CombinedLoader(source.val_dataloader()).flattened[0], samples),
        }
        generator = torch.Generator().manual_seed(seed)
        self.best_weights = [weight.detach().clone() for weight in model.parameters()]
        self.directions = [[direction(w, generator) for w in self.best_weights] for _ in range(2)]
        self.model = model
        self.tester = build_tester(config, inference_mode=False, limit_val_batches=1.0)

    @torch.no_grad()
    def losses(self, x: float, y: float) -> dict[str, float]:
        parts = zip(self.model.parameters(), self.best_weights, *self.directions, strict=True)
        for weight, centre, along_x, along_y in parts:
            weight.copy_(centre).add_(along_x, alpha=x).add_(along_y, alpha=y)
        # A Trainer runs the batches, because `validation_step` is the only way to a module's loss.
        return {name: self.loss_on(batches) for name, batches in self.batches.items()}

    def loss_on(self, batches: list[Any]) -> float:
        [logged] = self.tester.validate(self.model, iter(batches), verbose=False)
        found = usual_names(dict(logged), "val")
        require("val/loss" in found, f"surface needs a validation loss, and found: {list(logged)}")
        return found["val/loss"]


def direction(weight: Tensor, generator: torch.Generator) -> Tensor:
    """A random direction whose filters have the norms of the weight's. It is zero for a bias."""
    if weight.dim() < 2:
        return torch.zeros_like(weight)
    random = torch.randn(weight.shape, generator=generator).flatten(1)
    scale = weight.flatten(1).norm(dim=1, keepdim=True) / random.norm(dim=1, keepdim=True)
    return (random * scale).view(weight.shape)


def take(loader: Iterable[Any], samples: int) -> list[Any]:
    """The loader's first batches, cut to this many samples or to its data set's size."""
    dataset = dataset_of(loader)
    left = min(samples, len(dataset)) if isinstance(dataset, Sized) else samples
    batches = []
    for batch in loader:
        batches.append(apply_to_collection(batch, Tensor, Tensor.__getitem__, slice(left)))
        left -= extract_batch_size(batch)
        if left <= 0:
            break
    return batches
