"""Turns a table's values into a model's inputs, with what was learnt from the training rows."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from losslab.tables.columns import Column, Values

MAX_LEVELS = 250  # A category keeps its commonest levels, and the others count as unseen.
NORMAL_10_TO_90 = 2.56  # The standard deviations between those percentiles of a normal variable.
# The cycles, in days, whose phase is an input too: a date has a place in the year, week and day.
PERIODS = {"date": (365.2425, 7, 1), "time": (1,)}


def spread(numbers: np.ndarray) -> float:
    """The standard deviation of normal values, measured so that a few wild ones do not widen it."""
    low, high = np.percentile(numbers, [10, 90])
    return float((high - low) / NORMAL_10_TO_90 or numbers.std() or 1)


def fit_column(column: Column, values: Values) -> Column:
    """The column with its levels, or with its centre, scale and range, from the training rows."""
    if column["kind"] == "category":
        counts = pd.Series(values.value_counts().to_numpy(), values.categories)
        counts = counts[counts > 0].sort_index()  # Ties go by name.
        commonest = counts.sort_values(ascending=False, kind="stable").index[:MAX_LEVELS]
        return column | {"levels": commonest.tolist()}
    known = values[~np.isnan(values)]
    has_gaps, known = len(known) < len(values), known if len(known) else np.zeros(1)
    summary = {
        "centre": np.median(known),
        "scale": spread(known),
        "low": known.min(),
        "high": known.max(),
    }
    return column | {key: float(value) for key, value in summary.items()} | {"has_gaps": has_gaps}


def raw_matrix(columns: list[Column], values: Iterable[Values], rows: int) -> np.ndarray:
    """(rows, columns) of float64. A category is its index in `levels`, or -1 if it is unseen."""
    raw = np.empty((rows, len(columns)))
    for index, (column, each) in enumerate(zip(columns, values, strict=True)):
        if "levels" in column:
            each = pd.Index(column["levels"], dtype=object).get_indexer(each.categories)[each.codes]
        raw[:, index] = each
    return raw


class Encoder:
    """Gives scaled numbers, then flags for missing cells, cycles, and one-hot categories.

    It uses only tensor operations, so that `export` can trace it.
    """

    def __init__(self, columns: list[Column]) -> None:
        # Each list has an entry for each input: the index of its raw column, and its constants.
        numbers, gaps, waves, levels = [], [], [], []
        for index, column in enumerate(columns):
            if "scale" in column:
                numbers.append((index, column["centre"], column["scale"]))
            if column.get("has_gaps"):
                gaps.append((index,))
            for period in PERIODS.get(column["kind"], ()):
                waves += [(index, 2 * math.pi / period, phase) for phase in (0, math.pi / 2)]
            levels += [(index, level) for level in range(len(column.get("levels", ())))]
        self.numbers, self.gaps = by_field(numbers, 3), by_field(gaps, 1)
        self.waves, self.levels = by_field(waves, 3), by_field(levels, 2)

    def __call__(self, raw: Tensor) -> Tensor:  # (rows, columns) -> (rows, inputs)
        raw = raw.double()
        index, centre, scale = self.numbers.to(raw.device)
        scaled = ((raw[:, index.long()] - centre) / scale).float()
        numbers = 2 * (scaled / 2).asinh()  # This is nearly linear near zero, and damps outliers.

        [index] = self.gaps.to(raw.device)
        gaps = raw[:, index.long()].isnan()

        index, frequency, phase = self.waves.to(raw.device)
        waves = (raw[:, index.long()] * frequency + phase).sin()

        index, level = self.levels.to(raw.device)
        one_hot = raw[:, index.long()] == level

        parts = [part.float() for part in (numbers, gaps, waves, one_hot)]
        return torch.cat(parts, dim=1).nan_to_num(0, 0, 0)


def by_field(entries: list, fields: int) -> Tensor:  # -> (fields, entries)
    return torch.tensor(entries, dtype=torch.float64).reshape(-1, fields).T
