"""The training values that were logged since the last row of the history."""

import math
import operator
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from losslab.curves.history import Row
from losslab.curves.names import usual_names
from losslab.lightning_patches.log_recorder import Source

LOSS = "train/loss"
RETURNED = Source("returned", LOSS)  # the loss that `training_step` returns
REDUCTIONS: dict[str, Any] = {"sum": operator.add, "max": max, "min": min}
Steps = dict[str, list[tuple[int, float]]]  # name -> (step, value)
Totals = dict[tuple[str, str, str], list[float]]  # (hook, name, reduction) -> [value, weight]


class Window:
    """Values wait in a queue, because reading one waits for the GPU."""

    def __init__(self) -> None:
        self.queue: dict[Source, list[tuple[Tensor, int, int]]] = defaultdict(list)
        self.totals: Totals = {}
        self.bad_batches = 0

    def add(self, source: Source, value: Tensor, weight: int, step: int) -> None:
        self.queue[source].append((value, weight, step))

    def read(self) -> Steps:
        """Empty the queue into the totals. Returns the loss and what else was logged by step."""
        read = {source: as_floats(queue) for source, queue in self.queue.items()}
        self.queue.clear()
        loss = loss_among(list(read))
        losses = read[loss] if loss else []
        bad = {step for value, _, step in losses if not math.isfinite(value)}
        self.bad_batches += len(bad)
        steps: Steps = {}
        for source, entries in read.items():
            total = self.totals.setdefault(source[:3], [math.nan, 0])
            for value, weight, step in entries:
                # If the module skips such a batch, the rest still say how training goes.
                if math.isfinite(value) or step not in bad:
                    total[:] = merge(source.reduction, total, value, weight)
            by_step = [(step, value) for value, _, step in entries]
            if source.by_step and source.name != LOSS:
                steps[source.name] = by_step
            if source is loss:
                steps[LOSS] = by_step
        return steps

    def state(self) -> dict[str, Any]:
        return {"totals": self.totals, "bad_batches": self.bad_batches}

    def load(self, state: dict[str, Any]) -> None:
        self.queue.clear()
        self.totals, self.bad_batches = state["totals"], state["bad_batches"]


def as_floats(queue: list[tuple[Tensor, int, int]]) -> list[tuple[float, int, int]]:
    """(value, weight, step), with one wait for the GPU."""
    tensors, weights, steps = zip(*queue, strict=True)
    return list(zip(torch.hstack(tensors).tolist(), weights, steps, strict=True))


def merge(reduction: str, total: list[float], value: float, weight: float) -> list[float]:
    """One value at a time, so that the result does not depend on when the queue was read."""
    so_far, count = total
    if not weight:
        return total
    if not count:
        return [value, weight]
    if reduction == "mean":
        so_far += (value - so_far) * weight / (count + weight)
    else:
        so_far = REDUCTIONS[reduction](so_far, value)
    return [so_far, count + weight]


def precedence(hook: str) -> int:
    """Of two values by one name, the module's own `self.log` wins."""
    return {"returned": 0, "means": 1}.get(hook, 2)


def loss_among(sources: list[Source]) -> Source | None:
    """The logged loss, by any of its usual names, or else the one that the step returned."""
    logged = sorted(sources, key=lambda source: precedence(source.hook))
    # `usual_names` picks a value by its name, so each value here is a place in the list.
    places = {each.name: float(at) for at, each in enumerate(logged) if each is not RETURNED}
    if (place := usual_names(places, "train").get(LOSS)) is not None:
        return logged[int(place)]
    return RETURNED if RETURNED in sources else None


def values_of(states: list[dict[str, Any]], computed: Row) -> Row:
    """From each rank's window, and from torchmetrics objects, which know better than a mean."""
    totals: Totals = {}
    for state in states:
        for key, (value, weight) in state["totals"].items():
            _, _, reduction = key
            totals[key] = merge(reduction, totals.get(key, [math.nan, 0]), value, weight)
    returned = totals.pop(RETURNED[:3], None)
    winners_last = sorted(totals.items(), key=lambda item: precedence(item[0][0]))
    values = {name: value for (_, name, _), (value, _) in winners_last} | computed
    fallback = {LOSS: returned[0]} if returned else {}
    return fallback | values | usual_names(values, "train")
