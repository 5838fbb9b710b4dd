"""A run's `to_input`, for `predict`, and a model with it in front, for `export`."""

from collections.abc import Callable
from typing import Any

import torch
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import Tensor, nn

from losslab.config import RunConfig
from losslab.data.info import DataInfo, Preprocesses
from losslab.data.seen import SeenSamples
from losslab.data.splits import SplitData
from losslab.images.data import ImageData
from losslab.runs.folder import Run
from losslab.training.build import build_data, seed_for_setup
from losslab.training.make import target_of
from losslab.training.seen_data import FORMAT_1_SCALE
from losslab.training.weights import open_checkpoint

MAX_OFFSET = 1000  # If a column's centre is this many times its spread, float32 blurs its values.


def load_preprocessing(run: Run, config: RunConfig) -> Any:
    """The run's DataModule with what its `to_input` has learnt, or None if it has no such method.

    The training data is not read if that can be avoided, as it may no longer be there.
    """
    kind = target_of("data", config["data"])
    if not (isinstance(kind, type) and issubclass(kind, Preprocesses)):
        return None
    data = build_data(config)
    if isinstance(data, SplitData):
        data.use_seen(SeenSamples(fitted=run.data_info().fitted or FORMAT_1_SCALE, is_own=True))
    # A checkpoint can be large, so it is read only for data that may have a state in it.
    has_state = is_overridden("state_dict", data) or is_overridden("load_state_dict", data)
    if has_state and (state := open_checkpoint(run, run.best).get(type(data).__qualname__)):
        data.load_state_dict(state)
    elif is_overridden("setup", data) and not isinstance(data, ImageData):
        seed_for_setup(config)
        data.prepare_data()
        data.setup("fit")
    return data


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
    data.to_input(example)  # It may build things on first use, which must not be traced.
    return Preprocessed(data.to_input, model).eval(), example


def needs_float64(column: dict[str, Any]) -> bool:
    """Whether the seven digits of float32 are too few for the column, as for a time stamp."""
    is_far_from_zero = abs(column.get("centre", 0)) > MAX_OFFSET * column.get("scale", 1)
    return column["kind"] == "date" or is_far_from_zero
