"""An MLP for `TableData`, as a classifier or a regressor."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torchmetrics import MeanAbsoluteError, MeanSquaredError

from losslab.data.info import DataInfo
from losslab.errors import require
from losslab.models.layers import Dense
from losslab.models.optimizers import OptimizerConfig
from losslab.models.supervised import Classifier, Regressor, Scores

MAX_WAVES = 1024  # over all numeric columns


class Waves(nn.Module):
    """Appends learned periodic features of each numeric input (after Gorishniy et al. 2022).

    They let an MLP fit sharp changes, as decision trees do.
    """

    def __init__(self, numeric: int, waves: int, frequency: float) -> None:
        super().__init__()
        self.frequencies = nn.Parameter(frequency * torch.randn(numeric, waves))
        self.phases = nn.Parameter(2 * math.pi * torch.rand(numeric, waves))

    def forward(self, x: Tensor) -> Tensor:
        angles = x[:, : len(self.phases), None] * self.frequencies + self.phases
        return torch.cat([x, angles.sin().flatten(1)], dim=1)


def table_net(
    inputs: int,
    outputs: int,
    numeric: int,
    hidden: Sequence[int],
    dropout: float,
    waves: int,
    frequency: float,
) -> nn.Sequential:
    require(all(width >= 1 for width in hidden), "model.hidden must hold widths of 1 or more")
    require(waves >= 0, "model.waves must be 0 or more")
    waves = min(waves, MAX_WAVES // max(1, numeric))
    widths = [inputs + numeric * waves, *hidden]
    net = nn.Sequential(Waves(numeric, waves, frequency))
    for before, after in pairwise(widths):
        net.extend([Dense(before, after), nn.SiLU(), nn.Dropout(dropout)])
    if hidden:  # The periodic features get zero weights, so training starts from a plain MLP.
        first = net.get_parameter("1.weight")
        nn.init.zeros_(first[:, inputs:])
        nn.init.uniform_(first[:, :inputs], -(inputs**-0.5), inputs**-0.5)
    return net.append(nn.Linear(widths[-1], outputs))


class TableClassifier(Classifier):
    def __init__(
        self,
        input_shape: list[int],
        num_classes: int,
        optimizer: OptimizerConfig = None,
        **net: Any,
    ) -> None:
        super().__init__(input_shape, optimizer)
        self.net = table_net(input_shape[0], num_classes, **net)


class TableRegressor(Regressor):
    """A regressor that reports in the targets' units, but trains on standardised errors."""

    def __init__(
        self,
        input_shape: list[int],
        mean: list[float],
        std: list[float],
        optimizer: OptimizerConfig = None,
        **net: Any,
    ) -> None:
        super().__init__(input_shape, optimizer)
        self.net = table_net(input_shape[0], len(mean), **net)
        self.mean = nn.Buffer(torch.tensor(mean))
        self.std = nn.Buffer(torch.tensor([each or 1 for each in std]).float())
        self.add_metrics({"rmse": MeanSquaredError(squared=False), "mae": MeanAbsoluteError()})

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x).float() * self.std + self.mean

    def score(self, output: Tensor, target: Tensor) -> Scores:
        errors = output - target.reshape(output.shape)
        standard = (errors / self.std).square().mean()
        in_units = errors.detach().square().mean()
        # This has the value of `in_units` and the gradient of `standard`.
        return {"loss": standard - standard.detach() + in_units}


def table_mlp(
    data_info: DataInfo,
    hidden: Sequence[int] = (256, 128),
    dropout: float = 0.1,
    waves: int = 16,
    frequency: float = 4.0,
    optimizer: OptimizerConfig = None,
) -> Classifier | Regressor:
    fitted, shape = data_info.fitted or {}, data_info.input_shape or []
    require("columns" in fitted, "model=table_mlp needs data=table")
    net: dict[str, Any] = {
        "hidden": hidden,
        "dropout": dropout,
        "waves": waves,
        "frequency": frequency,
        "numeric": sum("scale" in column for column in fitted["columns"]),
    }
    if data_info.classes:
        return TableClassifier(shape, len(data_info.classes), optimizer, **net)
    return TableRegressor(shape, fitted["mean"], fitted["std"], optimizer, **net)
