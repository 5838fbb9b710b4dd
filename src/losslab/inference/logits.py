"""Lets a binary classifier with a single logit be treated as a two-class one."""

import torch
from torch import Tensor


def two_scores(logits: Tensor) -> Tensor:  # (n,) or (n, 1) -> (n, 2)
    """Expands a single logit z to [0, z], whose softmax is [1 - sigmoid(z), sigmoid(z)]."""
    second = logits.flatten()
    return torch.stack([torch.zeros_like(second), second], dim=1)
