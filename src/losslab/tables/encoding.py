"""Encodes a table's raw columns as model inputs, with tensor operations that `export` can trace."""

import math

import torch
from torch import Tensor

from losslab.tables.columns import Column

PERIODS = (365.2425, 7, 1)  # in days: the yearly, weekly and daily cycles of a date


class Encoder:
    """Builds inputs: scaled numbers, missing-value flags, date cycles and one-hot categories."""

    def __init__(self, columns: list[Column]) -> None:
        # Each input has one entry: the index of its raw column, followed by its constants.
        numbers, gaps, waves, levels = [], [], [], []
        for index, column in enumerate(columns):
            if "scale" in column:
                numbers.append((index, column["centre"], column["scale"]))
            if column.get("has_gaps"):
                gaps.append((index,))
            if column["kind"] == "date":
                for period in PERIODS:
                    waves += [(index, 2 * math.pi / period, phase) for phase in (0, math.pi / 2)]
            levels += [(index, level) for level in range(len(column.get("levels", ())))]
        self.numbers, self.gaps = by_field(numbers, 3), by_field(gaps, 1)
        self.waves, self.levels = by_field(waves, 3), by_field(levels, 2)

    def __call__(self, raw: Tensor) -> Tensor:  # (rows, columns) -> (rows, inputs)
        raw = raw.double()
        index, centre, scale = self.numbers.to(raw.device)
        scaled = ((raw[:, index.long()] - centre) / scale).float()
        numbers = 2 * (scaled / 2).asinh()  # This is nearly linear, but compresses outliers.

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
