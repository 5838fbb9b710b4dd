"""The linear example's model."""

import torch
from torch import Tensor, nn

from losslab.errors import require
from losslab.models import OptimizerConfig, Regressor


class Line(Regressor):
    """The line y = wx, or y = wx + b with `bias`. `w` and `b` are the initial values."""

    def __init__(
        self,
        input_shape: list[int],
        bias: bool = False,
        w: float = 0.0,
        b: float = 0.0,
        optimizer: OptimizerConfig = None,
    ) -> None:
        super().__init__(input_shape, optimizer)
        require(input_shape == [1], f"model needs one input, but data has the shape {input_shape}")
        require(bias or b == 0, "model.b needs model.bias=true")
        self.w = nn.Parameter(torch.full((1, 1), float(w)))
        self.b = nn.Parameter(torch.full((1,), float(b))) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.w if self.b is None else x @ self.w + self.b

    def position(self) -> dict[str, float]:
        """The current values of w and b, by name."""
        return {name: value.item() for name, value in self.named_parameters()}

    def on_train_epoch_end(self) -> None:
        self.log_dict(self.position())
