"""Making a CPU fast at training: threads, the allocator, and the quickest library for each product."""

import ctypes
import platform
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from papagan.machine import usable_cores
from papagan.model.lora import LoRALinear


def prepare_processor(threads: int | None) -> None:
    torch.set_num_threads(threads or min(torch.get_num_threads(), usable_cores()))
    if platform.libc_ver()[0] == "glibc":
        # By default every large tensor is mapped afresh and handed back, and the kernel clears its pages each step.
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_threshold, 2**25)


@cache
def _prefers_onednn() -> bool:
    """torch gives float32 products to MKL, which leaves AVX-512 unused on AMD's processors and takes twice as long."""
    processor = torch.cpu.get_capabilities()
    amd = "AMD" in str(processor.get("cpu_name"))
    return amd and bool(processor.get("avx512_f")) and torch.backends.mkldnn.is_available()


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for two matrices, on any device."""
    if not (left.is_cpu and left.dtype == torch.float32 and left.numel() and _prefers_onednn()):
        return left @ right
    if not left.is_contiguous() and right.numel() < left.numel():  # oneDNN copies a transposed left side
        return product(right.T.contiguous(), left.T).T
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")


def speed_up_block(block: nn.Module, dtype: torch.dtype) -> None:
    """Give a block's projections fewer passes over memory than autocast and autograd make. No parameter changes."""
    for name, layer in block.named_modules():
        if name in ("attn_norm", "mlp_norm"):  # cast once for all the projections that follow
            layer.register_forward_hook(lambda _, __, out: out.to(dtype))
        elif isinstance(layer, nn.Linear) and not getattr(layer, "dropout", 0):
            layer.forward = partial(_project, layer)  # type: ignore[method-assign]


def _project(layer: nn.Linear, x: Tensor) -> Tensor:
    adapter = (layer.lora_A, layer.lora_B, layer.scale) if isinstance(layer, LoRALinear) else (None, None, 0.0)
    return _Projection.apply(x.flatten(0, -2), layer.weight, layer.bias, *adapter).unflatten(0, x.shape[:-1])


class _Projection(torch.autograd.Function):
    """`x @ (weight + scale * b @ a).T + bias`, in the type of `x`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, a: Tensor | None, b: Tensor | None, scale: float
    ) -> Tensor:
        weight, low = weight.to(x.dtype), None
        out = product(x, weight.T)
        if bias is not None:
            out += bias
        if a is not None and b is not None and scale:
            a, b = a.to(x.dtype), (b * scale).to(x.dtype)
            low = x @ a.T
            out.addmm_(low, b.T)
        ctx.save_for_backward(x, weight, a, b, low)
        ctx.scale = scale
        return out

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, a, b, low = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad[:3]
        outer = outer.contiguous()
        d_x = product(outer, weight) if needs_x else None
        d_weight = product(outer.T, x) if needs_weight else None
        d_bias = outer.sum(0) if needs_bias else None
        if low is None:
            return d_x, d_weight, d_bias, None, None, None
        d_low = outer @ b
        if d_x is not None:
            d_x.addmm_(d_low, a)
        return d_x, d_weight, d_bias, d_low.T @ x, (outer.T @ low).float() * ctx.scale, None
