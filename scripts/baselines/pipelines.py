"""Measures how fast a data pipeline delivers augmented 224 px images, without a model.

usage: pipelines.py (losslab|tutorial) DIR
"""

import sys
import time

from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from torchvision.transforms import v2

kind, root = sys.argv[1:]
if kind == "tutorial":
    steps = [transforms.RandomResizedCrop(224, (0.5, 1)), transforms.RandomHorizontalFlip()]
    images = datasets.ImageFolder(
        f"{root}/train", transforms.Compose([*steps, transforms.ToTensor()])
    )
    loader = DataLoader(images, 32, shuffle=True, num_workers=2)
else:
    from losslab.images.folder import ImageFolderData
    from losslab.process.speed import tune_memory

    tune_memory()  # The `losslab` command does this too.
    augment = v2.Compose([v2.RandomResizedCrop(224, (0.5, 1)), v2.RandomHorizontalFlip()])
    data = ImageFolderData(root, crop=True, size=224, channels=3, num_workers=None, augment=augment)
    loader = data.train_dataloader()

for epoch in range(4):
    start = time.perf_counter()
    count = sum(len(y) for _, y in loader)
    print(f"epoch {epoch} images/s {count / (time.perf_counter() - start):.0f}")
