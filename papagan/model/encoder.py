"""A BERT or XLM-R encoder. Its texts are packed end to end, so no work goes into padding."""

from collections.abc import Sequence
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from papagan.model.encoder_config import EncoderConfig

# Neighbouring texts of one length, which attend in one call: (how many, their length)
Runs = Sequence[tuple[int, int]]


class SelfAttention(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.q, self.k, self.v, self.o = (nn.Linear(config.width, config.width) for _ in range(4))

    def forward(self, x: Tensor, runs: Runs) -> Tensor:
        sizes = [count * length for count, length in runs]
        projected = [project(x).split(sizes) for project in (self.q, self.k, self.v)]
        attended = []
        for (count, length), *qkv in zip(runs, *projected, strict=True):
            q, k, v = (each.view(count, length, self.heads, -1).transpose(1, 2) for each in qkv)
            attended.append(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(count * length, -1))
        return self.o(torch.cat(attended))


class MLP(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.up = nn.Linear(config.width, config.mlp_width)
        self.down = nn.Linear(config.mlp_width, config.width)
        self.activation = nn.ReLU() if config.mlp == "relu" else nn.GELU("none" if config.mlp == "gelu" else "tanh")

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.activation(self.up(x)))


class Block(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.attn = SelfAttention(config)
        self.attn_norm = nn.LayerNorm(config.width, eps=config.norm_eps)
        self.mlp = MLP(config)
        self.mlp_norm = nn.LayerNorm(config.width, eps=config.norm_eps)

    def forward(self, x: Tensor, runs: Runs) -> Tensor:
        """The residual stream and the norms are float32, whatever the type of the matrices."""
        dtype = self.mlp.up.weight.dtype
        x = self.attn_norm(x + self.attn(x.to(dtype), runs))
        return self.mlp_norm(x + self.mlp(x.to(dtype)))


class TextEncoder(nn.Module):
    """Token ids to hidden states."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.embed, self.position, self.token_type = (
            nn.Embedding.from_pretrained(torch.empty(rows, config.width))
            for rows in (config.vocab_size, config.positions, config.token_types)
        )
        self.embed_norm = nn.LayerNorm(config.width, eps=config.norm_eps)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))

    def forward(self, ids: Tensor, type_ids: Tensor, positions: Tensor, lengths: Sequence[int]) -> Tensor:
        runs = [(len(list(texts)), length) for length, texts in groupby(lengths)]
        x = self.embed_norm(self.embed(ids).float() + self.token_type(type_ids) + self.position(positions))
        for block in self.blocks:
            x = block(x, runs)
        return x
