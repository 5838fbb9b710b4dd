"""Baseline: torchvision's transfer-learning tutorial, with the transforms of `augment=standard`.

usage: stock_finetune.py DIR NETWORK SIZE BATCH_SIZE EPOCHS
"""

import os
import sys

import timm
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

root, name, size, batch_size, epochs = sys.argv[1], sys.argv[2], *map(int, sys.argv[3:6])
device = "cuda" if torch.cuda.is_available() else "cpu"
crops = {
    "train": [transforms.RandomResizedCrop(size, (0.5, 1)), transforms.RandomHorizontalFlip()],
    "val": [transforms.Resize(size), transforms.CenterCrop(size)],
}
normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
loaders = {}
for split, crop in crops.items():
    steps = transforms.Compose([*crop, transforms.ToTensor(), normalise])
    loaders[split] = DataLoader(
        datasets.ImageFolder(f"{root}/{split}", steps),
        batch_size,
        shuffle=split == "train",
        num_workers=min(15, len(os.sched_getaffinity(0))),
        pin_memory=device == "cuda",
    )

torch.manual_seed(0)
net = timm.create_model(name, num_classes=10).to(device)
optimizer = torch.optim.AdamW(net.parameters(), 0.002)
for epoch in range(epochs):
    for split, loader in loaders.items():
        net.train(split == "train")
        total = 0
        for x, y in loader:
            x, y = x.to(device, non_blocking=True), y.to(device)
            with torch.set_grad_enabled(net.training):
                loss = F.cross_entropy(net(x), y)
            if net.training:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            total += loss.detach() * len(y)
        print(f"epoch {epoch} {split} loss {total / len(loader.dataset):.3f}")
