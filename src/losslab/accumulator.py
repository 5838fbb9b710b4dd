"""The one running total behind every mean that losslab reports."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

K = TypeVar("K")
COMBINE: dict[str, Callable[[float, float], float]] = {"sum": operator.add, "max": max, "min": min}


class Entry(NamedTuple):
    value: float
    weight: float
    step: int


class Accumulator:
    """A weighted mean, or a sum, maximum or minimum, as `self.log`'s `reduce_fx` names them.

    Reading a tensor makes the CPU wait for the GPU, so tensors are queued and read many at a time.
    """

    def __init__(self, reduction: str = "mean", value: float = math.nan, weight: float = 0) -> None:
        self.reduction, self.value, self.weight = reduction, value, weight
        self.queue: list[tuple[Tensor, float, int]] = []

    def add(self, value: float, weight: float) -> None:
        if not weight:
            return
        if not self.weight:
            self.value = value
        elif self.reduction == "mean" and not math.isfinite(self.value):
            self.value += value  # This keeps infinity, which the next formula would make NaN.
        elif self.reduction == "mean":
            self.value += (value - self.value) * weight / (self.weight + weight)
        else:
            self.value = COMBINE[self.reduction](self.value, value)
        self.weight += weight

    def enqueue(self, value: Tensor, weight: float, step: int = 0) -> None:
        self.queue.append((value, weight, step))

    def dequeue(self) -> list[Entry]:
        """Empties the queue and returns its entries, without adding them."""
        queue, self.queue = self.queue, []
        tensors = [tensor for tensor, _, _ in queue]
        if len({(tensor.device, tensor.dtype) for tensor in tensors}) == 1:
            values = torch.hstack(tensors).tolist()
        else:  # A module may log a constant from the CPU on some steps.
            values = [float(tensor) for tensor in tensors]
        pairs = zip(values, queue, strict=True)
        return [Entry(value, weight, step) for value, (_, weight, step) in pairs]

    def add_queued(self) -> "Accumulator":
        """Adds the queued values one by one, so the result does not depend on when that happens."""
        for entry in self.dequeue():
            self.add(entry.value, entry.weight)
        return self


def merge(parts: Iterable[Mapping[K, Accumulator]]) -> dict[K, float]:
    """Each key's value over all the parts that have it. A part is usually one rank's."""
    totals: dict[K, Accumulator] = {}
    for part in parts:
        for key, each in part.items():
            totals.setdefault(key, Accumulator(each.reduction)).add(each.value, each.weight)
    return {key: total.value for key, total in totals.items()}
