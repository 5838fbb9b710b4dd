"""Helpers that find the tensors in a batch, whether it is a tuple, a dict or a dataclass."""

from typing import Any

from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor

from losslab.data.seen import content_id


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    apply_to_collection(value, Tensor, found.append, allow_frozen=True)
    return found


def largest_tensor(batch: Any) -> Tensor:
    """The tensor with the most elements, which in nearly every batch is the model's input."""
    return max(tensors_in(batch), key=Tensor.numel)


def as_float64(x: Tensor) -> Tensor:
    """The values in float64, for exact statistics. They go to the CPU, as MPS has no float64."""
    return x.detach().cpu().double()


def row_ids(x: Tensor) -> list[int]:
    """A hash of each sample's values, so that identical samples get the same id."""
    rows = as_float64(x).reshape(len(x), -1).numpy()
    return [content_id(row.tobytes()) for row in rows]
