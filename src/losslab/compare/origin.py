"""Tells whether runs had the same code, the same data and the same task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from losslab.runs.code import Digests, differing

T = TypeVar("T")


@dataclass
class Code:
    versions: list[Digests] = field(default_factory=list)
    commit: str | None = None  # It stands for the code of a run from before version 0.4.

    def agrees(self, other: "Code") -> bool:
        if not (self.versions or other.versions):
            return self.commit == other.commit
        return len(self.versions) == len(other.versions) and not self.differing_files(other)

    def differing_files(self, other: "Code") -> list[str]:
        pairs = zip(self.versions, other.versions, strict=False)
        return [name for ours, theirs in pairs for name in differing(ours, theirs)]


@dataclass
class Data:
    loader: str | None = None  # The `_target_` of the data module.
    target: Any = None  # The column or columns to predict.
    path: str | None = None
    outputs: list[str] | None = None  # The names of the classes, or of a regression's targets.
    fingerprint: str | None = None

    def has_same_task(self, other: "Data") -> bool:
        """Whether both predict the same thing, from the same samples or the same file."""
        same_samples = self.fingerprint is not None and self.fingerprint == other.fingerprint
        return (
            (self.loader, self.target) == (other.loader, other.target)
            # A run that failed before it read its data has no outputs.
            and (self.outputs == other.outputs or not (self.outputs and other.outputs))
            and (same_samples or self.path == other.path)
        )

    @property
    def description(self) -> str:
        source = self.path or self.loader or "other programs' logs"
        return f"{self.target} in {source}" if self.target else source


def number_alike(items: Sequence[T], agree: Callable[[T, T], bool]) -> list[int]:
    """A number for each item, counted from 0. Items with the same number all agree in pairs."""
    sets: list[list[T]] = []
    numbers = []
    for item in items:
        fitting = (n for n, each in enumerate(sets) if all(agree(item, other) for other in each))
        number = next(fitting, len(sets))
        if number == len(sets):
            sets.append([])
        if item not in sets[number]:
            sets[number].append(item)
        numbers.append(number)
    return numbers


def letter(number: int) -> str:
    """A, B and so on to Z, and then AA."""
    return (letter(number // 26 - 1) if number >= 26 else "") + chr(ord("A") + number % 26)
