"""A matrix product with what surrounds it in a block: a norm before, an activation or a residual after.

Only the weights and the product's input are in 16 bits. What a projection takes and gives is float32.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from papagan.backends.torch.adapters import AdapterRows, LowRank

GROUP = 64  # 8-bit weights that share a scale; one scale for a whole row costs Pythia over 1 % of perplexity


class Norm(NamedTuple):
    """LayerNorm if it has a bias, else RMSNorm."""

    weight: Tensor
    bias: Tensor | None
    eps: float

    def __call__(self, x: Tensor) -> Tensor:
        if self.bias is None:
            return F.rms_norm(x, self.weight.shape, self.weight, self.eps)
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


@dataclass
class Projection:
    """Plain torch, on any device. With the activation `swiglu`, the gate's rows come first in `weight`."""

    weight: Tensor  # in `dtype`, or int8
    dtype: torch.dtype  # of the product's inputs
    bias: Tensor | None = None
    norm: Norm | None = None
    activation: str | None = None
    low_rank: LowRank | None = None
    scales: Tensor | None = None  # for int8: [outputs, groups]

    def __call__(self, x: Tensor, residual: Tensor | None = None, adapters: AdapterRows | None = None) -> Tensor:
        x = self.normalise(x)
        y = self.multiply(x)
        if adapters is not None and self.low_rank is not None:
            y += self.low_rank.multiply(x, adapters)
        return self.finish(y, residual)

    def normalise(self, x: Tensor) -> Tensor:
        return (x if self.norm is None else self.norm(x)).to(self.dtype)

    def multiply(self, x: Tensor) -> Tensor:
        weight = self.weight
        if self.scales is not None:
            weight = (weight * self.scales.repeat_interleave(GROUP, dim=1)[:, : x.shape[1]]).to(self.dtype)
        return F.linear(x, weight).float()

    def finish(self, y: Tensor, residual: Tensor | None) -> Tensor:
        if self.bias is not None:
            y += self.bias
        if self.activation == "swiglu":
            gate, up = y.chunk(2, dim=-1)
            y = F.silu(gate).mul_(up)
        elif self.activation is not None:
            y = F.gelu(y, approximate="tanh" if self.activation == "gelu_tanh" else "none")
        return y if residual is None else y.add_(residual)

    def to_int8(self) -> Self:
        inputs = self.weight.shape[1]
        groups = F.pad(self.weight.float(), (0, -inputs % GROUP)).unflatten(1, (-1, GROUP))
        scales = (groups.abs().amax(-1) / 127).half().clamp_min(2**-24)
        whole = (groups / scales[..., None]).round_().clamp_(-127, 127).flatten(1)[:, :inputs]
        return replace(self, weight=whole.to(torch.int8).contiguous(), scales=scales)
