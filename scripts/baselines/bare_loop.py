"""Baseline: the fence example as a plain PyTorch loop."""

import networks
import torch
import torch.nn.functional as F

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
train, val, test = ((x.to(device), y.to(device)) for x, y in networks.fence_points())
net = networks.fence().to(device)
optimizer = torch.optim.AdamW(net.parameters(), lr=0.001)


def loss(x, y):
    return F.mse_loss(net(x), y)


for epoch in range(200):
    for _ in range(100):
        optimizer.zero_grad()
        loss(*train).backward()
        optimizer.step()
    with torch.no_grad():
        print(epoch, loss(*val).item())
print("test/loss", loss(*test).item())
