"""The benchmark's networks in plain PyTorch, as a tutorial would write them."""

import torch
import torchvision
from torch import nn


def mnist() -> nn.Module:
    net = nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(5408, 128), nn.ReLU(), nn.Linear(128, 10)),
    )
    for layer in net:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return net


def lenet() -> nn.Module:
    """LeNet. losslab was not tuned for this or for `mlp`, and runs both exactly as written."""
    return nn.Sequential(
        *(nn.Conv2d(1, 20, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(20, 50, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10)),
    )


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        *(nn.Linear(784, 300), nn.ReLU(), nn.Linear(300, 100), nn.ReLU(), nn.Linear(100, 10)),
    )


def fence() -> nn.Module:
    mlp = torchvision.ops.MLP(2, [4, 10, 4, 1], activation_layer=nn.LeakyReLU)
    return nn.Sequential(mlp, nn.Tanh())


def fence_points() -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The (inputs, targets) of the fence example's train, validation and test sets."""
    axis = torch.linspace(0, 1, 100)
    x = torch.cartesian_prod(axis, axis)[torch.randperm(10_000)]
    a, b = x.T
    y = torch.cos(15 * (a.sqrt() + b**2))[:, None]
    on_slat = (a < 0.2) | ((a > 0.4) & (a < 0.6)) | (a > 0.8)
    slats, gaps = on_slat.nonzero()[:, 0], (~on_slat).nonzero()[:, 0]
    return [(x[i], y[i]) for i in (slats[:800], gaps[:200], torch.cat([slats[800:], gaps[200:]]))]
