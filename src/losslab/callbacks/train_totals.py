"""Running totals of the training values that have been logged since the last row of the history."""

import math
from typing import Any

from pytorch_lightning import Trainer
from torch import Tensor

from losslab.accumulator import Accumulator, merge
from losslab.curves.history import Row
from losslab.curves.names import usual_names
from losslab.lightning_patches.fast_logging import OUR_HOOK
from losslab.lightning_patches.log_recorder import Source
from losslab.process.ranks import from_shards

LOSS = "train/loss"
RETURNED_LOSS = Source("returned", LOSS)  # The loss that `training_step` returns.
StepValues = dict[str, list[tuple[int, float]]]  # Name -> (step, value) pairs.


class TrainTotals:
    """An accumulator for each value that training logs."""

    def __init__(self) -> None:
        self.accumulators: dict[Source, Accumulator] = {}
        self.bad_batches = 0  # How many had a loss that was not finite.

    def enqueue(self, source: Source, value: Tensor, batch_size: int, step: int) -> None:
        if source not in self.accumulators:
            self.accumulators[source] = Accumulator(source.reduction)
        self.accumulators[source].enqueue(value, batch_size, step)

    def add_queued(self) -> StepValues:
        """Adds up the queued values. Returns each step's loss, and each `on_step=True` value."""
        queued = {
            source: each.dequeue() for source, each in self.accumulators.items() if each.queue
        }
        loss = main_loss(list(queued))
        losses = queued[loss] if loss else []
        bad_steps = {entry.step for entry in losses if not math.isfinite(entry.value)}
        self.bad_batches += len(bad_steps)
        by_step: StepValues = {}
        for source, entries in queued.items():
            for value, batch_size, step in entries:
                # A module may skip a batch whose loss is NaN, and the others still count.
                if math.isfinite(value) or step not in bad_steps:
                    self.accumulators[source].add(value, batch_size)
            if source.on_step and source.name != LOSS:
                by_step[source.name] = [(entry.step, entry.value) for entry in entries]
        if losses:
            by_step[LOSS] = [(entry.step, entry.value) for entry in losses]
        return by_step

    def values(self, trainer: Trainer, metric_values: dict[Source, float]) -> Row:
        """The totals over all ranks, which must call this together, and the torchmetrics' values."""
        totals = merge(from_shards(trainer, self.accumulators)) | metric_values
        fallback = {LOSS: totals.pop(RETURNED_LOSS)} if RETURNED_LOSS in totals else {}
        values = {source.name: totals[source] for source in sorted(totals, key=precedence)}
        return fallback | values | usual_names(values, "train")

    def drop(self, hook: str) -> set[str]:
        """Forgets what one hook has logged, and returns the names."""
        sources = [source for source in self.accumulators if source.hook == hook]
        for source in sources:
            del self.accumulators[source]
        return {source.name for source in sources}

    def state_dict(self) -> dict[str, Any]:
        return {
            "totals": {
                (*key,): [each.value, each.weight] for key, each in self.accumulators.items()
            },
            "bad_batches": self.bad_batches,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        totals = {Source(*key): total for key, total in state["totals"].items()}
        self.accumulators = {key: Accumulator(key.reduction, *each) for key, each in totals.items()}
        self.bad_batches = state["bad_batches"]


def precedence(source: Source) -> int:
    """Sorts sources so that, of two with the same name, the module's own `self.log` comes last."""
    return {RETURNED_LOSS.hook: 0, OUR_HOOK: 1}.get(source.hook, 2)


def main_loss(sources: list[Source]) -> Source | None:
    """The source that has one of the usual names for a loss, or else the step's returned loss."""
    logged = sorted((each for each in sources if each != RETURNED_LOSS), key=precedence)
    # `usual_names` maps names to numbers. Giving it each source's index shows which one it chose.
    indices = {source.name: float(index) for index, source in enumerate(logged)}
    if (index := usual_names(indices, "train").get(LOSS)) is not None:
        return logged[int(index)]
    return RETURNED_LOSS if RETURNED_LOSS in sources else None
