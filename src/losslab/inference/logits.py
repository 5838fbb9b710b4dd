import torch
from torch import Tensor


def two_scores(logits: Tensor) -> Tensor:  # (n,) or (n, 1) -> (n, 2)
    """A binary model may give one logit, for the second class. Softmax of these is its sigmoid."""
    second = logits.flatten()
    return torch.stack([torch.zeros_like(second), second], dim=1)
