"""A matrix product with what surrounds it in a block: a norm before, an activation or a residual after.

Subclasses keep the arithmetic and change how the weights are stored and multiplied.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from papagan.devices import cpu_has

Norm = nn.RMSNorm | nn.LayerNorm


class Projection:
    """Plain torch, on any device. With the activation `swiglu`, the gate's rows come first in `weight`."""

    description = "plain torch"

    def __init__(
        self, weight: Tensor, bias: Tensor | None = None, norm: Norm | None = None, activation: str | None = None
    ) -> None:
        self.norm, self.activation = norm, activation
        self.weight_bytes = weight.nbytes
        self.store(weight, bias)

    def store(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight, self.bias = weight, bias

    def multiply(self, x: Tensor) -> Tensor:
        return F.linear(x.to(self.weight.dtype), self.weight, self.bias).to(x.dtype)

    def normalise(self, x: Tensor) -> Tensor:
        return x if self.norm is None else self.norm.forward(x)

    def activate(self, y: Tensor) -> Tensor:
        if self.activation == "swiglu":
            gate, up = y.chunk(2, dim=-1)
            return F.silu(gate).mul_(up)
        if self.activation is not None:
            return F.gelu(y, approximate="tanh" if self.activation == "gelu_tanh" else "none")
        return y

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        y = self.activate(self.multiply(self.normalise(x)))
        return y if residual is None else y.add_(residual)


class OneDnnProjection(Projection):
    """bfloat16 or float32 weights, laid out once as the processor's matrix units read them."""

    description = "prepacked weights (oneDNN)"

    def store(self, weight: Tensor, bias: Tensor | None) -> None:
        self.dtype = weight.dtype
        self.weight, self.bias = torch.ops.mkldnn._reorder_linear_weight(weight, 16), bias

    def multiply(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x.to(self.dtype), self.weight, self.bias, "none", [], "").float()


class HalfProjection(Projection):
    """float16 weights widened inside the kernel: half the memory traffic, with float32's range and sums."""

    description = "prepacked weights (FBGEMM)"

    def store(self, weight: Tensor, bias: Tensor | None) -> None:
        self.packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), None if bias is None else bias.float())

    def multiply(self, x: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(x, self.packed)


def cpu_projection(dtype: torch.dtype) -> type[Projection]:
    if dtype == torch.float16:
        return HalfProjection if has_fbgemm() else Projection
    if not has_onednn():
        return Projection
    return OneDnnProjection if dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported() else Projection


def has_onednn() -> bool:
    return cpu_has("avx2") and torch.backends.mkldnn.is_available()


def has_fbgemm() -> bool:
    return cpu_has("avx2") and torch.backends.quantized.engine in ("x86", "fbgemm")
