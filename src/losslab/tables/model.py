"""The classifier and regressor that table models share, and the single MLP `model=table_mlp`."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torchmetrics import MeanAbsoluteError, MeanSquaredError, Metric, R2Score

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
    build_net: Callable[..., nn.Module] = staticmethod(table_net)

    def __init__(
        self,
        input_shape: list[int],
        num_classes: int,
        optimizer: OptimizerConfig = None,
        **net: Any,
    ) -> None:
        super().__init__(input_shape, optimizer)
        self.net = self.build_net(input_shape[0], num_classes, **net)


class TableRegressor(Regressor):
    """A regressor that reports in the targets' units, but trains on standardised errors.

    With `float64`, all that is in the targets' units is float64, for targets such as 1.7e9 ± 20
    that float32 cannot tell apart. The network stays float32, as its outputs are standardised.
    """

    build_net: Callable[..., nn.Module] = staticmethod(table_net)

    def __init__(
        self,
        input_shape: list[int],
        mean: list[float],
        std: list[float],
        optimizer: OptimizerConfig = None,
        float64: bool = False,
        **net: Any,
    ) -> None:
        super().__init__(input_shape, optimizer)
        self.net = self.build_net(input_shape[0], len(mean), **net)
        self.target_dtype = dtype = torch.float64 if float64 else torch.float32
        self.mean = nn.Buffer(torch.tensor(mean, dtype=dtype))
        self.std = nn.Buffer(torch.tensor([each or 1 for each in std], dtype=dtype))
        self.add_metrics({"rmse": MeanSquaredError(squared=False), "mae": MeanAbsoluteError()})

    def setup(self, stage: str) -> None:
        # Lightning calls this hook before it moves the model to the device or changes its dtype.
        if self.target_dtype == torch.float64:
            needs = "the target's values need float64"
            on_mps = self.trainer.strategy.root_device.type == "mps"
            require(not on_mps, f"{needs}, which Apple's MPS device lacks: use trainer=cpu")
            is_half = self.trainer.precision in ("16-true", "bf16-true")
            require(not is_half, f"{needs}: use trainer.precision=32-true")

    def add_metrics(self, metrics: Mapping[str, Metric]) -> None:
        if self.target_dtype == torch.float64:  # A torchmetric keeps its sums in float32 otherwise.
            metrics = {name: each.set_dtype(torch.float64) for name, each in metrics.items()}
        # R2Score subtracts two sums of squares, which cancel if the mean dwarfs the spread.
        if any(isinstance(each, R2Score) for each in metrics.values()):
            is_exact = (self.mean.abs() < 1e6 * self.std).all()
            require(is_exact, "metrics=r2 is inexact for this target: subtract a constant from it")
        super().add_metrics(metrics)

    def metric_inputs(self, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        output = output.detach().squeeze(1).to(self.target_dtype)  # (rows,) for one target
        return output, target.reshape(output.shape)

    def in_units(self, standardised: Tensor) -> Tensor:
        return standardised.to(self.target_dtype) * self.std + self.mean

    def forward(self, x: Tensor) -> Tensor:
        return self.in_units(self.net(x))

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
    float64 = bool(fitted.get("float64"))
    return TableRegressor(shape, fitted["mean"], fitted["std"], optimizer, float64, **net)
