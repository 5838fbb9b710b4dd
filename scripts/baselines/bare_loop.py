"""usage: bare_loop.py fence | (mnist|lenet|mlp) DATA_DIR BATCH_SIZE EPOCHS"""

import sys

import networks
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, random_split
from torchvision import datasets, transforms

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
if sys.argv[1] == "fence":
    train, val, test = ([(x.to(device), y.to(device))] for x, y in networks.fence_points())
    train, epochs = train * 100, 200
    net, loss, optimizer = networks.fence(), F.mse_loss, torch.optim.AdamW
else:
    name, root, batch_size, epochs = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
    full = datasets.MNIST(root, transform=transforms.ToTensor())
    test = DataLoader(datasets.MNIST(root, False, transforms.ToTensor()), batch_size)
    train, val = random_split(full, [55_000, 5_000])
    train, val = DataLoader(train, batch_size, shuffle=True), DataLoader(val, batch_size)
    net, loss, optimizer = getattr(networks, name)(), F.cross_entropy, torch.optim.Adam
optimizer = optimizer(net.to(device).parameters(), lr=0.001)


@torch.no_grad()
def outputs(batches):
    pairs = [(net(x.to(device)), y.to(device)) for x, y in batches]
    return [torch.cat(each) for each in zip(*pairs, strict=True)]


for epoch in range(epochs):
    for x, y in train:
        optimizer.zero_grad()
        loss(net(x.to(device)), y.to(device)).backward()
        optimizer.step()
    print(epoch, loss(*outputs(val)).item())

output, y = outputs(test)
print("test/loss", loss(output, y).item())
if loss is F.cross_entropy:
    print("test/acc", (output.argmax(1) == y).float().mean().item())
