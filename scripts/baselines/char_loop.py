"""Baseline: the text example as a plain PyTorch loop, with the settings of nanoGPT's CPU recipe.

The GPT has 4 layers, 4 heads, width 128 and no biases. It trains for 2,000 steps on batches of
12 x 64 characters. Every 250 steps, the loss is estimated on 20 batches of each split.

usage: char_loop.py FILE
"""

import math
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS, DEPTH, CONTEXT, BATCH, STEPS, WARMUP = 128, 4, 4, 64, 12, 2000, 100
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (nn.LayerNorm(WIDTH, bias=False) for _ in range(2))
        self.qkv, self.merge = nn.Linear(WIDTH, 3 * WIDTH, False), nn.Linear(WIDTH, WIDTH, False)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH, False), nn.Linear(4 * WIDTH, WIDTH, False)

    def forward(self, x):
        parts = self.qkv(self.first(x)).split(WIDTH, dim=2)
        q, k, v = (each.unflatten(2, (HEADS, -1)).transpose(1, 2) for each in parts)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.second(x))))


class GPT(nn.Module):
    def __init__(self, characters):
        super().__init__()
        self.embed, self.position = nn.Embedding(characters, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        blocks = (Block() for _ in range(DEPTH))
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(WIDTH, bias=False))
        for name, weight in self.named_parameters():
            if weight.dim() == 2:
                residual = "merge" in name or "down" in name
                nn.init.normal_(weight, std=0.02 / math.sqrt(2 * DEPTH) if residual else 0.02)

    def forward(self, tokens):
        return F.linear(self.blocks(self.embed(tokens) + self.position.weight), self.embed.weight)


def main(file):
    text = Path(file).read_text()
    token_of = {character: n for n, character in enumerate(sorted(set(text)))}
    train, val = torch.tensor([token_of[each] for each in text]).tensor_split([len(text) * 9 // 10])
    model = GPT(len(token_of)).to(DEVICE)
    groups = [
        {"params": [w for w in model.parameters() if w.dim() == dim], "weight_decay": decay}
        for dim, decay in ((2, 0.1), (1, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99))

    def loss_on(tokens):
        starts = torch.randint(len(tokens) - CONTEXT, (BATCH, 1))
        windows = tokens[starts + torch.arange(CONTEXT + 1)].to(DEVICE)
        return F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())

    for step in range(STEPS + 1):
        if step % 250 == 0:
            with torch.no_grad():
                losses = [
                    sum(loss_on(each).item() for _ in range(20)) / 20 for each in (train, val)
                ]
            print("step {} train/loss {:.4f} val/loss {:.4f}".format(step, *losses))
        cosine = (1 + math.cos(math.pi * (step - WARMUP) / (STEPS - WARMUP))) / 2
        lr = 1e-3 * (step + 1) / (WARMUP + 1) if step < WARMUP else 1e-4 + 9e-4 * cosine
        for group in optimizer.param_groups:
            group["lr"] = lr
        optimizer.zero_grad()
        loss_on(train).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()


torch.manual_seed(0)
main(sys.argv[1])
