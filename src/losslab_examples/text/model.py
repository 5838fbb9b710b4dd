"""A small character-level GPT.

Rotary position embeddings, normalised queries and keys, and token shift help it learn quickly.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from losslab.data.batches import Batch
from losslab.data.info import DataInfo
from losslab.errors import Failure, require
from losslab.models import Classifier, OptimizerConfig
from losslab.models.layers import Dense
from losslab_examples.text.data import read_text

SAMPLE_LENGTH = 300  # characters
TEMPERATURE = 0.8


def norm(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])


def apply_rotary(x: Tensor, angles: Tensor) -> Tensor:
    """Applies rotary position embeddings (RoPE), so that attention sees only relative positions."""
    a, b = x.chunk(2, dim=-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1)


def token_shift(x: Tensor) -> Tensor:
    """Replaces half of each position's features with those of the previous position.

    Attention would take many steps to learn to look one character back.
    """
    own, earlier = x.chunk(2, dim=-1)
    return torch.cat([own, F.pad(earlier, (0, 0, 1, -1))], dim=-1)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.qkv, self.merge = Dense(width, 3 * width, False), Dense(width, width, False)
        self.up, self.down = Dense(width, 4 * width, False), Dense(4 * width, width, False)
        for layer in (self.merge, self.down):  # Each block then starts as the identity.
            nn.init.zeros_(layer.weight)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:  # (batch, time, width)
        # (3, batch, heads, time, width / heads)
        qkv = self.qkv(norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        queries, keys = apply_rotary(norm(qkv[:2]), angles)
        attended = F.scaled_dot_product_attention(queries, keys, qkv[2], is_causal=True)
        x = x + self.dropout(self.merge(attended.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.down(F.relu(self.up(token_shift(norm(x)))).square()))


class CharTransformer(Classifier):
    def __init__(
        self,
        input_shape: list[int],
        num_classes: int,
        width: int = 128,
        depth: int = 4,
        heads: int = 4,
        dropout: float = 0.0,
        optimizer: OptimizerConfig = None,
    ) -> None:
        super().__init__(input_shape, optimizer)
        require(len(input_shape) == 1, f"model needs text, but data has the shape {input_shape}")
        require(min(width, depth, heads) >= 1, "model.width, .depth and .heads must be 1 or more")
        require(width % (2 * heads) == 0, "model.width must be a multiple of twice model.heads")
        self.context = input_shape[0]
        self.example_input_array = torch.zeros(2, self.context, dtype=torch.long)
        self.embed, self.head = nn.Embedding(num_classes, width), nn.Linear(width, num_classes)
        self.blocks = nn.ModuleList(Block(width, heads, dropout) for _ in range(depth))
        nn.init.normal_(self.embed.weight, std=0.3)
        nn.init.normal_(self.head.weight, std=width**-0.5)
        self.angles: Tensor  # (time, width / heads / 2)
        frequencies = torch.logspace(0, -2, width // heads // 2)
        self.register_buffer("angles", torch.arange(self.context)[:, None] * frequencies, False)

    def configure_model(self) -> None:
        """Shards each layer's weights across the ranks when `trainer=fsdp` is set."""
        if self.device_mesh is not None:
            from torch.distributed.fsdp import fully_shard

            for layer in (self.embed, *self.blocks, self.head):
                fully_shard(layer, mesh=self.device_mesh["data_parallel"])

    def forward(self, tokens: Tensor) -> Tensor:  # (batch, time) -> (batch, time, characters)
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x, self.angles[: tokens.shape[1]])
        return self.head(norm(x))

    def step(self, batch: Batch, stage: str) -> Tensor:
        """Scores each character as one sample, leaving out padding (a negative target)."""
        x, y = batch
        if stage == "train":  # It has no padding, and selecting by a mask would wait for the GPU.
            return self.log_scores(self(x).flatten(0, 1), y.flatten(), stage)
        return self.log_scores(self(x)[y >= 0], y[y >= 0], stage)

    @torch.no_grad()
    def generate(self, prompt: str, alphabet: list[str]) -> str:
        """The prompt followed by SAMPLE_LENGTH characters sampled from the model."""
        if unknown := sorted(set(prompt) - set(alphabet)):
            raise Failure(f"the prompt has characters that the training text lacks: {unknown[:9]}")
        tokens = [alphabet.index(each) for each in prompt[-self.context :]] or [0]
        # A separate generator keeps sampling from changing the random numbers that training gets.
        generator = torch.Generator().manual_seed(0)
        for _ in range(SAMPLE_LENGTH):
            logits = self(torch.tensor([tokens[-self.context :]], device=self.device))[0, -1]
            probabilities = (logits.float().cpu() / TEMPERATURE).softmax(0).nan_to_num(1)
            tokens.append(int(torch.multinomial(probabilities, 1, generator=generator)))
        return prompt + "".join(alphabet[token] for token in tokens[-SAMPLE_LENGTH:])

    def predict_file(self, path: Path, info: DataInfo) -> str:
        """Continues the prompt in a file, for `losslab predict`. A final newline is ignored."""
        return self.generate(read_text(path).removesuffix("\n"), info.classes or [])
