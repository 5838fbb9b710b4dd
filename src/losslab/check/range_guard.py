"""Makes a GPU refuse labels, tokens and probabilities that are out of range, as the CPU does.

CUDA answers them with a device-side assert, after which every call fails, so no probe could go on
to explain the fault. MPS may compute with them and say nothing.
"""

from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class RangeGuard(TorchFunctionMode):
    """Checks the arguments of such calls first. That waits for the device, so only `check` does."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (F.cross_entropy, F.nll_loss) and not args[1].is_floating_point():
            scores, labels = args[:2]  # The scores are (classes,) or (batch, classes, ...).
            classes = scores.shape[min(1, scores.dim() - 1)]
            require_range("labels", labels[labels != kwargs["ignore_index"]], classes - 1)
        elif func is F.embedding:
            require_range("token ids", args[0], len(args[1]) - 1)
        elif func is F.binary_cross_entropy:
            require_range("probabilities", args[0], 1)
            require_range("labels", args[1], 1)
        return func(*args, **kwargs)


def require_range(what: str, values: Tensor, highest: int) -> None:
    if not ((values >= 0) & (values <= highest)).all():  # NaN fails both comparisons.
        raise ValueError(f"{what} must be from 0 to {highest}")
