"""Products of 8-bit weights and 8-bit activations, on a CPU.

A few channels of a transformer's activations are far larger than the rest, and would take all of 8 bits' range. So each
input is centred, its channels are scaled to share the difficulty with the weights, and blocks of channels are mixed by
a Hadamard matrix. The weights get the inverse of all three, so only the rounding changes the product.
"""

import math
import warnings
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from papagan.backends.torch.projection import Projection, has_fbgemm, has_onednn
from papagan.devices import cpu_has
from papagan.errors import PapaganError

BLOCK = 64  # channels that are mixed together
_ROWS = 256  # of a matrix at a time, so that the passes over them stay in the cache
_TINY = 1e-12


class Inputs(NamedTuple):
    """What a projection usually multiplies, channel by channel."""

    mean: Tensor
    spread: Tensor


@cache
def hadamard(size: int) -> Tensor:
    """Orthogonal and symmetric, and so its own inverse."""
    return torch.ones(1, 1) if size == 1 else torch.kron(torch.tensor([[1, 1], [1, -1]]) / 2**0.5, hadamard(size // 2))


class Int8Projection(Projection):
    """One scale for each output's weights, and one for each token. Subclasses multiply."""

    def __init__(self, source: Projection, usual: Inputs) -> None:
        self.norm, self.activation = source.norm, source.activation
        self.weight_bytes = source.weight.numel()
        width = source.weight.shape[1]
        self._mix = hadamard(math.gcd(width, BLOCK))
        columns = sum(rows.float().square().sum(0) for rows in source.weight.split(_ROWS))
        # This balance makes the product of the two sides' norms, which the rounding error grows with, least.
        scale = (_floored(torch.as_tensor(columns).sqrt()) / _floored(usual.spread)).sqrt()
        parts = [self._round(rows.float(), usual.mean, scale) for rows in source.weight.split(_ROWS)]
        whole, steps, centre = (torch.cat(part) for part in zip(*parts, strict=True))
        self._bias = centre if source.bias is None else centre + source.bias
        self._scale, self._shift = scale, -usual.mean * scale
        self._gain = scale * self.norm.weight if isinstance(self.norm, nn.RMSNorm) else None
        self.pack(whole, steps)

    def _round(self, rows: Tensor, mean: Tensor, scale: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mixed = self._mixed(rows / scale)
        largest = mixed.abs().amax(1)
        if not has_dot_product():
            # AVX2 adds two neighbouring products in 16 bits, which holds only if the two weights' sum fits in 8.
            largest = largest.maximum((mixed[:, :-1:2] + mixed[:, 1::2]).abs_().amax(1))
        steps = largest.clamp_min_(_TINY) / 127
        return mixed.div_(steps[:, None]).round_().to(torch.int8), steps, rows @ mean

    def _mixed(self, x: Tensor) -> Tensor:
        return torch.mm(x.view(-1, self._mix.shape[0]), self._mix).view_as(x)

    def normalise(self, x: Tensor) -> Tensor:
        if self._gain is None:
            return torch.addcmul(self._shift, super().normalise(x), self._scale)
        assert self.norm is not None
        if x.shape[0] == 1:  # each operation costs more than its arithmetic here, so the norm is one number on the host
            mean_square = torch.linalg.vector_norm(x).item() ** 2 / x.shape[1]
            return torch.addcmul(self._shift, x, self._gain, value=(mean_square + self.norm.eps) ** -0.5)
        inverse = torch.linalg.vector_norm(x, dim=1, keepdim=True).square_().div_(x.shape[1]).add_(self.norm.eps)
        return torch.addcmul(self._shift, x * inverse.rsqrt_(), self._gain)

    def multiply(self, x: Tensor) -> Tensor:
        x = self._mixed(x)
        largest = x.abs().amax(1, keepdim=True).clamp_min_(_TINY)
        y = self.product(x.div_(largest))
        return torch.lerp(self._bias, y, largest, out=y)  # scales the product and not the bias

    def pack(self, whole: Tensor, steps: Tensor) -> None:
        raise NotImplementedError

    def product(self, x: Tensor) -> Tensor:
        """Of the packed weights and `x`, plus the bias. `x` lies between -1 and 1, and may be overwritten."""
        raise NotImplementedError


class FbgemmInt8(Int8Projection):
    """For AVX2, where oneDNN lays the weights out again for every product."""

    description = "int8 products (FBGEMM)"

    def pack(self, whole: Tensor, steps: Tensor) -> None:
        zeros = torch.zeros_like(steps, dtype=torch.long)
        self._packed = torch.ops.quantized.linear_prepack(
            torch._make_per_channel_quantized_tensor(whole, steps.double(), zeros, 0), self._bias
        )

    def multiply(self, x: Tensor) -> Tensor:
        if x.shape[0] == 1:  # FBGEMM can find one scale by itself, which saves five operations
            with suppress(RuntimeError):  # but not for NaN, which must reach the sampler to be reported
                return torch.ops.quantized.linear_dynamic(self._mixed(x), self._packed)
        return super().multiply(x)

    def product(self, x: Tensor) -> Tensor:
        return torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32(x, 1 / 127, 128, self._packed)


class OneDnnInt8(Int8Projection):
    """For VNNI and AMX. They take unsigned activations, so 128 is added to each and taken off the sums again."""

    description = "int8 products (oneDNN)"

    def pack(self, whole: Tensor, steps: Tensor) -> None:
        packed = torch.ops.onednn.qlinear_prepack(whole, [16, whole.shape[1]])
        offset = self._bias - whole.sum(1, dtype=torch.int32) * steps * (128 / 127)
        self._weights = (packed, steps, torch.zeros_like(steps, dtype=torch.long), offset)

    def product(self, x: Tensor) -> Tensor:
        unsigned = x.mul_(127).add_(128.5).to(torch.uint8)
        return torch.ops.onednn.qlinear_pointwise(
            unsigned, 1 / 127, 0, *self._weights, 1.0, 0, torch.float32, "none", [], ""
        )


def has_dot_product() -> bool:
    """Whether the processor sums 8-bit products in 32 bits."""
    return cpu_has("avx512_vnni", "avx_vnni", "amx_int8")


def int8_projection() -> type[Int8Projection]:
    if not has_onednn():
        raise PapaganError("--quantize int8 needs an x86 processor with AVX2. Here, serve a Q8_0 GGUF instead.")
    if has_dot_product() or not (has_fbgemm() and hasattr(torch, "_make_per_channel_quantized_tensor")):
        return OneDnnInt8
    warnings.filterwarnings("ignore", ".*quantized tensor creation functions", module=__name__)
    return FbgemmInt8


def _floored(sizes: Tensor) -> Tensor:
    """A channel that was quiet in a short sample may not be quiet in other text."""
    return sizes + 0.1 * sizes.square().mean().sqrt() + _TINY
