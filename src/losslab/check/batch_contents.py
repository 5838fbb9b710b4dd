"""Looking into a batch of any form."""

from typing import Any

from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor

from losslab.data.seen import content_id


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    apply_to_collection(value, Tensor, found.append, allow_frozen=True)
    return found


def largest_tensor(batch: Any) -> Tensor:
    """The inputs, in nearly any batch."""
    return max(tensors_in(batch), key=Tensor.numel)


def row_ids(x: Tensor) -> list[int]:
    rows = x.detach().cpu().reshape(len(x), -1).double().numpy()
    return [content_id(row.tobytes()) for row in rows]
