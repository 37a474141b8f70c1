"""Rotary position embedding in the half-split layout: value i of a head turns with value i + rotary_dim / 2."""

import math

import torch
from torch import Tensor

from papagan.model.config import PapaganConfig

Rotation = tuple[Tensor, Tensor]


def frequencies(config: PapaganConfig, device: torch.device | None = None) -> Tensor:
    exponents = torch.arange(0, config.rotary_dim, 2, dtype=torch.float32, device=device) / config.rotary_dim
    plain = 1.0 / config.rope_base**exponents
    if (scaling := config.rope_scaling) is None:
        return plain
    turns = scaling.original_max_position_embeddings * plain / (2 * math.pi)
    kept = ((turns - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor)).clamp(0, 1)
    return torch.lerp(plain / scaling.factor, plain, kept)


def rotation(config: PapaganConfig, positions: Tensor) -> Rotation:
    """Cosines and sines, shaped [..., tokens, 1, rotary_dim / 2] to broadcast over heads."""
    angles = positions[..., None, None].float() * frequencies(config, positions.device)
    return angles.cos(), angles.sin()


def rotate(x: Tensor, turn: Rotation) -> Tensor:
    """Turn `x`, shaped [..., tokens, heads, head_dim]."""
    cos, sin = (table.to(x.dtype) for table in turn)
    half = cos.shape[-1]
    first, second, rest = x.split([half, half, x.shape[-1] - 2 * half], dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], dim=-1)
