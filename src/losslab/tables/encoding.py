"""A table's raw columns as a model's inputs, in tensor operations that `export` can trace."""

import math

import torch
from torch import Tensor

from losslab.tables.columns import Column

PERIODS = (365.2425, 7, 1)  # days: a date also tells its place in the year, the week and the day


class Encoder:
    """Scaled numbers, then flags for empty cells, dates' cycles and one-hot categories."""

    def __init__(self, columns: list[Column]) -> None:
        # An entry for each input: the raw column that it comes from, and then its constants.
        numbers, gaps, waves, levels = [], [], [], []
        for at, column in enumerate(columns):
            if "scale" in column:
                numbers.append((at, column["centre"], column["scale"]))
            if column.get("has_gaps"):
                gaps.append((at,))
            if column["kind"] == "date":
                for period in PERIODS:
                    waves += [(at, 2 * math.pi / period, phase) for phase in (0, math.pi / 2)]
            levels += [(at, level) for level in range(len(column.get("levels", ())))]
        self.numbers, self.gaps = by_field(numbers, 3), by_field(gaps, 1)
        self.waves, self.levels = by_field(waves, 3), by_field(levels, 2)

    def __call__(self, raw: Tensor) -> Tensor:  # (rows, columns) -> (rows, inputs)
        raw = raw.double()
        at, centre, scale = self.numbers.to(raw.device)
        scaled = ((raw[:, at.long()] - centre) / scale).float()
        numbers = 2 * (scaled / 2).asinh()  # nearly a line, but it tames outliers

        [at] = self.gaps.to(raw.device)
        gaps = raw[:, at.long()].isnan()

        at, frequency, phase = self.waves.to(raw.device)
        waves = (raw[:, at.long()] * frequency + phase).sin()

        at, level = self.levels.to(raw.device)
        one_hot = raw[:, at.long()] == level

        parts = [part.float() for part in (numbers, gaps, waves, one_hot)]
        return torch.cat(parts, dim=1).nan_to_num(0, 0, 0)


def by_field(entries: list, fields: int) -> Tensor:  # -> (fields, entries)
    return torch.tensor(entries, dtype=torch.float64).reshape(-1, fields).T
