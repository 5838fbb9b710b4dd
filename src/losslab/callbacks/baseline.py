"""The score of a model that has learnt nothing but the commonest class, or the mean target."""

import math
from collections import Counter
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from losslab.curves.history import Row
from losslab.models import Classifier, Regressor
from losslab.process.ranks import from_shards

# Reading a tensor waits for the GPU, so targets are queued until one of these limits is reached.
MAX_QUEUED_BATCHES, MAX_QUEUED_VALUES = 100, 10**7


class Targets:
    """What a baseline needs to know of one split's targets: class counts, or sums of numbers."""

    def __init__(self, has_classes: bool) -> None:
        self.has_classes = has_classes
        self.queue: list[Tensor] = []
        self.counts = Counter[int]()
        self.parts: list[tuple[int, Tensor, Tensor]] = []  # Each is a count, a mean and a variance.

    def add(self, batch: Any) -> None:
        if isinstance(batch, list | tuple) and len(batch) > 1 and isinstance(y := batch[1], Tensor):
            if y.dim() and not (self.has_classes and y.is_floating_point()):
                self.queue.append(y.detach())
        values = len(self.queue) * self.queue[0].numel() if self.queue else 0
        if len(self.queue) >= MAX_QUEUED_BATCHES or values > MAX_QUEUED_VALUES:
            self.add_queued()

    def add_queued(self) -> "Targets":
        queue, self.queue = self.queue, []
        if queue and self.has_classes:
            labels = torch.cat([each.flatten() for each in queue]).cpu()
            found, counts = labels[labels >= 0].unique(return_counts=True)  # -100 means "ignore".
            self.counts.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
        elif queue:
            # A few outputs each have their own mean. The pixels of an image share one.
            y = torch.cat(
                [each.reshape(-1, each.shape[1] if each.dim() == 2 else 1) for each in queue]
            )
            y = y.cpu().double()
            self.parts = pooled([*self.parts, (len(y), y.mean(0), y.var(0, correction=0))])
        return self


def pooled(parts: list[tuple[int, Tensor, Tensor]]) -> list[tuple[int, Tensor, Tensor]]:
    """One (count, mean, variance) for all the parts together. The list is empty if they are."""
    if not parts or len({mean.shape for _, mean, _ in parts}) > 1:
        return []
    total = sum(count for count, _, _ in parts)
    mean = torch.stack([count / total * mean for count, mean, _ in parts]).sum(0)
    spreads = [count / total * (variance + (own - mean) ** 2) for count, own, variance in parts]
    return [(total, mean, torch.stack(spreads).sum(0))]


class Baseline(Callback):
    """Notes the targets of the first epoch, the first validation and the test, as they pass."""

    needs_every_step = False

    def __init__(self, has_classes: bool) -> None:
        self.targets = {split: Targets(has_classes) for split in ("train", "val", "test")}
        self.has_validated = False

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, _: Any, batch: Any, *__: Any
    ) -> None:
        if trainer.current_epoch == 0:
            self.targets["train"].add(batch)

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        module: LightningModule,
        batch: Any,
        index: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not (self.has_validated or trainer.sanity_checking or dataloader_idx):
            self.targets["val"].add(batch)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.has_validated |= not trainer.sanity_checking

    def on_test_batch_start(
        self,
        trainer: Trainer,
        module: LightningModule,
        batch: Any,
        index: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not dataloader_idx:
            self.targets["test"].add(batch)

    def totals(self, trainer: Trainer) -> dict[str, tuple[dict[int, int], list]]:
        """Each split's class counts and pooled numbers, over all ranks."""
        own = {
            split: (each.add_queued().counts, each.parts) for split, each in self.targets.items()
        }
        shards = from_shards(trainer, own)
        return {
            split: (
                dict(sum((shard[split][0] for shard in shards), Counter[int]())),
                pooled([part for shard in shards for part in shard[split][1]]),
            )
            for split in own
        }

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, saved: dict) -> None:
        saved["baseline"] = {"totals": self.totals(trainer), "has_validated": self.has_validated}

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, saved: dict) -> None:
        if state := saved.get("baseline"):
            self.has_validated = state["has_validated"]
            for split, (counts, parts) in state["totals"].items() if trainer.is_global_zero else ():
                self.targets[split].counts, self.targets[split].parts = Counter(counts), list(parts)

    def scores(self, trainer: Trainer, module: LightningModule) -> Row:
        """Named like the module's own scores. `loss` is left out if the module has changed it."""
        totals, scores = self.totals(trainer), {}
        own_score = getattr(type(module), "score", None)
        train_counts, train_parts = totals["train"]
        for split, (counts, parts) in totals.items():
            if counts and train_counts:
                majority, size = (
                    max(sorted(train_counts), key=train_counts.__getitem__),
                    sum(counts.values()),
                )
                trained = sum(train_counts.values())
                # A class that training never saw gets half a count, to keep the loss finite.
                surprise = sum(
                    n * -math.log(train_counts.get(k, 0.5) / trained) for k, n in counts.items()
                )
                if own_score is Classifier.score and not module.label_smoothing:
                    scores[f"{split}/loss"] = surprise / size
                scores[f"{split}/acc"] = counts.get(majority, 0) / size
            elif parts and train_parts and parts[0][1].shape == train_parts[0][1].shape:
                [(_, mean, variance)], [(_, train_mean, _)] = parts, train_parts
                squared_error = float((variance + (mean - train_mean) ** 2).mean())
                if own_score is Regressor.score:
                    scores[f"{split}/loss"] = squared_error
                scores[f"{split}/rmse"] = math.sqrt(squared_error)
        return scores
