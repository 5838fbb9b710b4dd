"""Confidence intervals for the difference between two rows. docs/reports.md explains the method."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

ERROR_RATE = 0.05  # The probability that any interval of a table misses its true difference.
ROUNDING = 1e-6  # Relative to the scores, a gap below this is floating-point error.


class Repeat(NamedTuple):
    seed: Any
    fold: Any


@dataclass
class Sample:
    """The scores of one row. `total_folds` is the k of k-fold cross-validation."""

    scores: dict[Repeat, float]
    total_folds: int | None = None

    @cached_property
    def folds(self) -> set[Any]:
        return {repeat.fold for repeat in self.scores}

    @cached_property
    def units(self) -> dict[tuple[str, Any], float]:
        """One score for each seed, or in cross-validation one for each fold.

        The seeds of a fold share its samples, so they are averaged and do not count as new data.
        """
        found = defaultdict(list)
        for (seed, fold), score in self.scores.items():
            found[("fold", fold) if len(self.folds) > 1 else ("seed", seed)].append(score)
        return {unit: fmean(scores) for unit, scores in found.items()}

    @property
    def variance_factor(self) -> float:
        """The variance of the mean, as a multiple of the variance between the units.

        Folds share training samples, so Nadeau and Bengio add validation size / training size.
        """
        if len(self.folds) > 1:
            return 1 / len(self.units) + 1 / ((self.total_folds or len(self.folds)) - 1)
        return 1 / len(self.units)


class Interval(NamedTuple):
    low: float
    high: float
    is_paired: bool


def interval(row: Sample, best: Sample, rows: int) -> Interval | None:
    """The interval for `row` minus `best`, in a table that compares so many `rows`.

    It is None if either has a single repeat, or if a single fold faces other folds.
    """
    count = min(len(row.units), len(best.units))
    if count < 2 or (row.folds != best.folds and min(len(row.folds), len(best.folds)) == 1):
        return None
    ours, theirs = list(row.units.values()), list(best.units.values())
    is_paired = row.units.keys() == best.units.keys() and row.total_folds == best.total_folds
    if is_paired:
        differences = [row.units[unit] - best.units[unit] for unit in row.units]
        error = math.sqrt(variance(differences) * row.variance_factor)
    else:
        error = math.sqrt(
            variance(ours) * row.variance_factor + variance(theirs) * best.variance_factor
        )
    tolerance = ROUNDING * max(map(abs, ours + theirs))
    if error <= tolerance:
        # A count such as accuracy can give the same difference twice by luck. That does not make
        # it exact: rounding two scores to steps of this size has a variance of step^2 / 6.
        gaps = [b - a for a, b in pairwise(sorted(ours + theirs)) if b - a > tolerance]
        step = min(gaps, default=tolerance)
        error = step * math.sqrt(max(row.variance_factor, best.variance_factor) / 6)
    # Welch's degrees of freedom give too many false verdicts with 2 or 3 seeds. Those of the
    # smaller row are safe whatever the two variances are.
    difference, margin = fmean(ours) - fmean(theirs), critical_value(rows, count - 1) * error
    return Interval(difference - margin, difference + margin, is_paired)


def variance(values: list[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) * (value - mean) for value in values) / (len(values) - 1)


@cache
def critical_value(rows: int, degrees_of_freedom: int) -> float:
    """Student's t with Bonferroni's correction for all pairs, as any row could have come first."""
    from scipy.special import stdtrit  # This loads much faster than scipy.stats.

    return float(stdtrit(degrees_of_freedom, 1 - ERROR_RATE / (2 * math.comb(rows, 2))))
