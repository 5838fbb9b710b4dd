"""The linear example's figure: the loss over a grid of parameter values."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer
from torch.func import functional_call

from losslab.callbacks.history import HistoryReader
from losslab.data.full_batch import FullBatchData
from losslab.errors import require
from losslab.inference.loss_grid import evaluate_grid
from losslab.inference.surface_chart import save_grid
from losslab.lightning_patches.typed import typed_trainer
from losslab_examples.linear.model import Line


class LossGrid(HistoryReader):
    """Draws the training loss over a grid of w and b, with the optimizer's path on top.

    `w` and `b` each give one axis of the grid as [first, last, step].
    """

    def __init__(self, w: list[float], b: list[float] | None = None) -> None:
        self.axes = {}
        for name, limits in {"w": w, "b": b}.items():
            if limits:
                valid = len(limits) == 3 and limits[2] > 0
                valid = valid and 1 <= (limits[1] - limits[0]) / limits[2] <= 1000
                require(valid, f"loss_grid.{name} must be [first, last, step], of 1 to 1000 steps")
                self.axes[name] = np.arange(limits[0], limits[1] + limits[2] / 2, limits[2])
        self.start: dict[str, float] = {}  # w and b before the first step

    def state_dict(self) -> dict[str, Any]:
        return self.start

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.start = state_dict

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        if isinstance(module, Line):
            self.start = self.start or module.position()
            require(self.axes.keys() <= self.start.keys(), "loss_grid.b needs model.bias=true")

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        data = typed_trainer(trainer).datamodule
        if not (isinstance(module, Line) and isinstance(data, FullBatchData)):
            return
        x, y = (tensor.double() for tensor in data.splits["train"])

        def loss_at(*point: float) -> dict[str, float]:
            values = torch.tensor(point, dtype=torch.float64)
            weights = {"w": values[0].view(1, 1), "b": values[1:]}
            output = functional_call(module, {name: weights[name] for name in self.axes}, x)
            return {"loss": float(module.score(output, y)["loss"])}

        points = [[row[name] for name in self.axes] for row in [self.start, *self.history.rows]]
        path = np.array([[*point, loss_at(*point)["loss"]] for point in points])
        title = "Mean squared error of y = wx" + " + b" * ("b" in self.start)
        file = Path(trainer.default_root_dir) / "loss_grid.png"
        save_grid(evaluate_grid(self.axes, loss_at), file, title, path)
