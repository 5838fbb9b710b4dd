"""The linear example's data: a few points listed in the config."""

import torch

from losslab.data.full_batch import FullBatchData
from losslab.errors import require

Points = list[list[float]]


class PointsData(FullBatchData):
    """Train, validation and test sets, each given as a list of [x, y] pairs."""

    def __init__(self, train: Points, val: Points, test: Points) -> None:
        splits = {}
        for name, points in {"train": train, "val": val, "test": test}.items():
            are_pairs = points and all(len(point) == 2 for point in points)
            require(are_pairs, f"data.{name} must be a list of [x, y] pairs")
            table = torch.tensor(points, dtype=torch.float32)
            splits[name] = (table[:, :1], table[:, 1:])
        super().__init__(["x"], splits)
