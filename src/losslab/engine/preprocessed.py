"""A model with its data's `to_input` in front, for `export`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from losslab.data.images import ImageData
from losslab.data.info import DataInfo

MAX_OFFSET = 1000  # a column's centre over its scale; beyond it, float32 blurs the differences


class Preprocessed(nn.Module):
    def __init__(self, to_input: Callable[[Tensor], Tensor], model: nn.Module) -> None:
        super().__init__()
        self.to_input, self.model = to_input, model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(self.to_input(x))


def with_preprocessing(
    model: nn.Module, data: Any, info: DataInfo, example: Tensor
) -> tuple[nn.Module, Tensor]:
    """The wrapped model, and an example of its input: a table's columns, or pixels from 0 to 1."""
    if isinstance(data, ImageData):
        if type(data).to_input is ImageData.to_input:
            return model, example
        return Preprocessed(lambda x: data.to_input(x * 255), model).eval(), example
    example = torch.zeros(1, len(info.columns)) if info.columns else example
    if any(map(needs_float64, (info.fitted or {}).get("columns", ()))):
        example = example.double()
    data.to_input(example)  # whatever it makes on first use must not be made while it is traced
    return Preprocessed(data.to_input, model).eval(), example


def needs_float64(column: dict[str, Any]) -> bool:
    """float32 keeps seven digits, which are too few for a date or a time stamp."""
    is_far_from_zero = abs(column.get("centre", 0)) > MAX_OFFSET * column.get("scale", 1)
    return column["kind"] == "date" or is_far_from_zero
