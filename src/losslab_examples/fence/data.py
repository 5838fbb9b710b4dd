"""The fence example's data: points sampled from a function of two variables."""

from typing import Literal

import torch

from losslab.data.full_batch import FullBatchData
from losslab.errors import require

SIDE = 100  # grid points along each axis
FUNCTIONS = {
    "diagonal": lambda a, b: torch.cos(15 * (a + b)),
    "arc": lambda a, b: torch.cos(15 * (a.sqrt() + b**2)),
    "saddle": lambda a, b: torch.cos(15 * (a.sqrt() - b**2)),
}


class FenceData(FullBatchData):
    """A function on the unit square, with training points only in three strips (the slats).

    `split=fence` takes the validation points from the gaps between the slats. `split=random` takes
    them from the slats, like the training points. All other grid points are the test set.
    """

    def __init__(
        self,
        function: Literal["diagonal", "arc", "saddle"] = "arc",
        split: Literal["fence", "random"] = "fence",
        train_size: int = 800,
        val_size: int = 200,
        split_seed: int = 0,
        steps_per_epoch: int = 100,
    ) -> None:
        require(1 <= train_size <= 5000, "data.train_size must be from 1 to 5000")
        require(1 <= val_size <= 1000, "data.val_size must be from 1 to 1000")
        self.function, self.split = function, split
        axis = torch.linspace(0, 1, SIDE, dtype=torch.float64)
        grid = torch.cartesian_prod(axis, axis)
        a, b = grid.T
        self.grid, self.field = grid.float(), FUNCTIONS[function](a, b).float()[:, None]

        order = torch.randperm(len(grid), generator=torch.Generator().manual_seed(split_seed))
        on_slat = ((a < 0.2) | ((a > 0.4) & (a < 0.6)) | (a > 0.8))[order]
        slats, gaps = order[on_slat], order[~on_slat]
        train = slats[:train_size]
        val = (gaps if split == "fence" else slats[train_size:])[:val_size]
        test = order[~torch.isin(order, torch.cat([train, val]))]
        indices = {"train": train, "val": val, "test": test}
        splits = {name: (self.grid[i], self.field[i]) for name, i in indices.items()}
        super().__init__(["a", "b"], splits, steps_per_epoch)
