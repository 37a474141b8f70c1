"""Rotary position embedding in the half-split layout: value i of a head turns with value i + rotary_dim / 2."""

from functools import cache

import torch
from torch import Tensor

from papagan.model.config import PapaganConfig
from papagan.model.frequencies import attention_factor, frequencies

Rotation = tuple[Tensor, Tensor]


@cache
def _frequencies_on(config: PapaganConfig, device: torch.device) -> Tensor:
    """Kept, as a copy to the GPU in every step would make the processor wait for it."""
    return torch.from_numpy(frequencies(config)).to(device)


def rotation(config: PapaganConfig, positions: Tensor) -> Rotation:
    """Cosines and sines, shaped [..., tokens, 1, rotary_dim / 2] to broadcast over heads."""
    angles = positions[..., None, None].float() * _frequencies_on(config, positions.device)
    factor = attention_factor(config)
    return angles.cos() * factor, angles.sin() * factor


def rotate(x: Tensor, turn: Rotation) -> Tensor:
    """Turn `x`, shaped [..., tokens, heads, head_dim]."""
    cos, sin = (table.to(x.dtype) for table in turn)
    half = cos.shape[-1]
    first, second, rest = x.split([half, half, x.shape[-1] - 2 * half], dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], dim=-1)
