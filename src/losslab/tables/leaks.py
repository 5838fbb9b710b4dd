"""Looks for what would make a table's score too good: copied rows, drift, and giveaway columns."""

from typing import Any

import numpy as np
import pandas as pd

from losslab.tables.columns import FEW, Column, Values
from losslab.tables.encoding import spread

MIN_DISTINCT_ROWS = 20  # With fewer, holding out whole sets of identical rows says little.
MAX_COPIES = 0.1  # A row that is more than this fraction of the table cannot be held out whole.
SAMPLE_ROWS, MAX_SUMMANDS, MAX_CLASSES = 5000, 200, 10


def grid_steps(columns: list[Column], values: list[Values]) -> list[float | None]:
    """For each column, the step to which it is rounded when rows are compared.

    Saving a file again may round its decimals, so the steps are as coarse as they can be while two
    different rows still almost never agree in every column.
    """
    known: list[Any] = [
        v[~np.isnan(v)] if c["kind"] == "number" else None
        for c, v in zip(columns, values, strict=True)
    ]
    has_decimals = [each is not None and bool((each % 1 != 0).any()) for each in known]
    # Only rows that agree in the other columns have to be told apart by their decimals.
    others = [each for each, decimals in zip(values, has_decimals, strict=True) if not decimals]
    alike = row_ids([{}] * len(others), others) if others else np.zeros(len(values[0]))
    cells_needed = 100.0 * (np.bincount(pd.factorize(alike)[0]) ** 2).sum()
    per_column = float(np.clip(cells_needed ** (1 / max(1, sum(has_decimals))), 32, 1e6))
    exact = {"category": None, "number": 1.0, "date": 1 / 86400, "time": 1 / 86400}
    return [
        spread(each) / per_column if decimals else exact[column["kind"]]
        for column, each, decimals in zip(columns, known, has_decimals, strict=True)
    ]


def row_ids(columns: list[Column], values: list[Values]) -> np.ndarray:
    """A hash of each row's inputs, which is the same for a copy of the row."""
    ids = np.zeros(len(values[0]), np.uint64)
    for column, each in zip(columns, values, strict=True):
        if step := column.get("step"):  # The offset keeps round numbers away from a step's edge.
            each = np.floor(each / step + 1 / np.pi)
        ids = pd.util.hash_array(ids ^ hashes(each))
    return ids


def hashes(values: Values) -> np.ndarray:
    return pd.util.hash_array(values, categorize=False)


def too_common(ids: np.ndarray) -> np.ndarray:
    """Which rows have copies that cannot be kept on one side of a split."""
    codes = pd.factorize(ids)[0]
    counts = np.bincount(codes)
    return counts[codes] > (1 if len(counts) < MIN_DISTINCT_ROWS else MAX_COPIES * len(ids))


def numbered_copies(ids: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`ids` in which each of `rows` differs from its copies, so that it is a sample of its own."""
    return ids + (pd.Series(ids).groupby(ids).cumcount().to_numpy() * rows).astype(np.uint64)


def target_signals(y: np.ndarray, has_classes: bool) -> np.ndarray:
    """(rows, signals): an indicator of each common class, or the ranks of each numeric target."""
    if has_classes:
        return (y[:, None] == np.argsort(-np.bincount(y))[:MAX_CLASSES]).astype(float)
    return pd.DataFrame(y).rank().to_numpy()


def sorted_sample(keys: np.ndarray, limit: int) -> np.ndarray:
    """Up to `limit` rows, sorted by `keys`. Ties are shuffled, as a file may be sorted by class."""
    rows = np.random.default_rng(0).permutation(len(keys))[:limit]
    return rows[np.argsort(keys[rows], kind="stable")]


def drifts_with(times: np.ndarray, y: np.ndarray, has_classes: bool) -> bool:
    """Whether rows that are close in time have clearly more similar targets than others.

    This is an analysis of variance between stretches of time: long ones show a trend, and short
    ones show a target that only resembles its neighbours.
    """
    rows = sorted_sample(times, 20 * SAMPLE_ROWS)
    signals, count = target_signals(y[rows], has_classes), len(rows)
    signals = signals[:, signals.std(0) > 0]
    for stretches in (10, count // 4) if count >= 40 else ():
        stretch = np.arange(count) * stretches // count
        means = pd.DataFrame(signals).groupby(stretch).transform("mean").to_numpy()
        explained = means.var(0) / signals.var(0)
        by_chance = (stretches - 1) / (count - 1)
        error = np.sqrt(2 * by_chance * (1 - by_chance) / count)
        if (explained - by_chance > max(0.02, 5 * error)).any():
            return True
    return False


def fixes_the_target(values: Values, y: np.ndarray) -> bool:
    """Whether a column has many values that repeat, and each always comes with the same target."""
    if isinstance(values, np.ndarray) and (np.nan_to_num(values[:100]) % 1).any():
        return False
    codes = pd.factorize(values[: 4 * SAMPLE_ROWS], use_na_sentinel=False)[0]
    y = y[: len(codes)].reshape(len(codes), -1)[:, 0]
    first_rows = np.unique(codes, return_index=True)[1]
    if not FEW < len(first_rows) <= len(y) / 3 or (y[first_rows][codes] != y).any():
        return False
    chance_to_differ = 1 - (pd.Series(y).value_counts(normalize=True) ** 2).sum()
    return (len(y) - len(first_rows)) * chance_to_differ >= 10


def giveaways(names: list[str], raw: np.ndarray, y: np.ndarray, has_classes: bool) -> list[str]:
    """The columns that all but determine the target: each alone, or for a number by their sum.

    The rows must be in a random order.
    """
    if len(y) < 30:
        return []
    if has_classes:
        # Sorted by such a column, the rows change class hardly more often than there are classes.
        sorted_y = y[np.argsort(raw, axis=0, kind="stable")]
        changes = (sorted_y[1:] != sorted_y[:-1]).sum(0)
        by_chance = (y[1:] != y[:-1]).sum()
        found = (changes <= len(np.unique(y)) - 1 + 0.02 * by_chance) & (10 * changes < by_chance)
        return [name for name, each in zip(names, found, strict=True) if each]

    x = pd.DataFrame(raw).pipe(lambda frame: frame - frame.mean()).fillna(0).to_numpy(copy=True)
    x /= np.where(x.std(0) > 0, x.std(0), 1)
    found = np.zeros(len(names), dtype=bool)
    for target in (each for each in y.T if each.std() > 0):
        target = (target - target.mean()) / target.std()
        ranks = pd.DataFrame(np.c_[x, target]).rank().to_numpy()
        ranks = (ranks - ranks.mean(0)) / np.maximum(ranks.std(0), 1e-9)
        correlations = np.abs(ranks[:, -1] @ ranks[:, :-1]) / len(y)
        best = np.argsort(-correlations)[: min(MAX_SUMMANDS, len(y) // 4)]
        weights = np.linalg.lstsq(x[:, best], target, rcond=None)[0]
        if correlations.max() > 0.9995:
            found |= correlations > 0.9995
        elif (target - x[:, best] @ weights).std() < 0.01:
            found[best[np.abs(weights) > 0.02]] = True
    return [name for name, each in zip(names, found, strict=True) if each]
