"""A model with its data's `to_input` in front, for `export`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from losslab.data.images import ImageData
from losslab.data.info import DataInfo


class Preprocessed(nn.Module):
    def __init__(self, to_input: Callable[[Tensor], Tensor], model: nn.Module) -> None:
        super().__init__()
        self.to_input, self.model = to_input, model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(self.to_input(x))


def with_preprocessing(
    model: nn.Module, data: Any, info: DataInfo, example: Tensor
) -> tuple[nn.Module, Tensor]:
    """And an example of what it takes: a table's columns, or pixels from 0 to 1."""
    if isinstance(data, ImageData):
        if type(data).to_input is ImageData.to_input:
            return model, example
        return Preprocessed(lambda x: data.to_input(x * 255), model).eval(), example
    example = torch.zeros(1, len(info.columns)) if info.columns else example
    # float32 keeps seven digits, which are too few for a date or a time stamp.
    columns = (info.fitted or {}).get("columns", ())
    if any(
        c["kind"] == "date" or abs(c.get("centre", 0)) > 1000 * c.get("scale", 1) for c in columns
    ):
        example = example.double()
    data.to_input(example)  # whatever it makes on first use must not be made while it is traced
    return Preprocessed(data.to_input, model).eval(), example
