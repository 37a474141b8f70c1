"""Projections and attention on the Triton kernels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from triton import cdiv, next_power_of_2

from papagan.backends.torch import kernels
from papagan.backends.torch.attention import Cache, GatheredSpan, first_rows
from papagan.backends.torch.projection import Projection
from papagan.engine.backend import Span
from papagan.engine.pages import PAGE

TOKEN, POSITION, KEYS, PAGES = (
    column.value for column in (kernels.TOKEN, kernels.POSITION, kernels.KEYS, kernels.PAGES)
)
_BUSY_PROGRAMS = 256  # about two for each multiprocessor of an H100
_MATVEC_ROWS = 4


class KernelProjection(Projection):
    """One token is bound by memory and launches, so it gets one fused kernel. More go through cuBLAS."""

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if len(x) == 1:
            return self._one_token(x, residual)
        if residual is not None and self.bias is None:
            return torch.addmm(residual, x, self.weight.T)
        return super().__call__(x, residual)

    def normalise(self, x: Tensor) -> Tensor:
        if self.norm is None:
            return x
        out, width, bias = torch.empty_like(x), x.shape[1], getattr(self.norm, "bias", None)
        kernels.norm[(len(x),)](
            x, self.norm.weight, bias, out, self.norm.eps, width, bias is not None, next_power_of_2(width)
        )
        return out

    def activate(self, y: Tensor) -> Tensor:
        if self.activation != "swiglu":
            return super().activate(y)
        width = y.shape[1] // 2
        out = y.new_empty(len(y), width)
        kernels.swiglu[(len(y), cdiv(width, 1024))](y, out, width, 1024)
        return out

    def _one_token(self, x: Tensor, residual: Tensor | None) -> Tensor:
        if isinstance(self.norm, nn.RMSNorm):
            gain, eps = self.norm.weight, self.norm.eps
        else:
            x, gain, eps = self.normalise(x), None, 0.0
        outputs, inputs = len(self.weight) // (2 if self.activation == "swiglu" else 1), x.shape[1]
        out = x.new_empty(1, outputs)
        shape = (outputs, inputs, self.activation or "none", _MATVEC_ROWS, min(1024, next_power_of_2(inputs)))
        kernels.matvec[(cdiv(outputs, _MATVEC_ROWS),)](x, self.weight, self.bias, gain, residual, out, eps, *shape)
        return out


def make_plan(cache: Cache, spans: Sequence[Span], rows: int, longest: int) -> Tensor:
    """The step as the kernels read it, on the host. Spans above `longest` get no keys: they attend elsewhere."""
    plan = np.zeros((rows, PAGES + cache.pages.table.shape[1]), dtype=np.int32)
    tokens = [
        (token, position, (position + 1) * (len(span.tokens) <= longest), span.slot)
        for span in spans
        for position, token in enumerate(span.tokens, span.start)
    ]
    columns = np.array(tokens, dtype=np.int32).reshape(-1, 4)
    plan[: len(tokens), :PAGES] = columns[:, :PAGES]
    plan[: len(tokens), PAGES:] = cache.pages.table[columns[:, PAGES]]
    plan[len(tokens) :, POSITION] = -1
    return torch.from_numpy(plan)


def gathered_spans(cache: Cache, spans: Sequence[Span], longest: int) -> list[GatheredSpan]:
    return [GatheredSpan(cache, span, row) for span, row in first_rows(spans) if len(span.tokens) > longest]


class KernelAttention:
    """With no gathered spans it reads nothing from the host, so a graph of it serves any step of the same size."""

    def __init__(self, cache: Cache, plan: Tensor, gathered: Sequence[GatheredSpan] = ()) -> None:
        self._cache, self._plan, self._gathered = cache, plan, gathered

    def __call__(self, layer: int, qkv: Tensor) -> Tensor:
        cache, plan, config = self._cache, self._plan, self._cache.config
        rows, heads, dim, pages = len(qkv), config.heads, config.head_dim, cache.values[layer]
        block = next_power_of_2(dim)
        shape = (plan.shape[1], heads, config.n_kv_heads, dim)
        kernels.rotate_and_cache[(rows, qkv.shape[1])](
            qkv, pages, plan, cache.cos, cache.sin, *shape, config.rotary_dim // 2, PAGE, block
        )
        # Few tokens would leave most of the GPU idle, so their keys are shared out.
        splits = 16 if rows * heads * 8 <= _BUSY_PROGRAMS else 4 if rows * heads < _BUSY_PROGRAMS else 1
        out = qkv.new_empty(rows, heads, dim)
        shares = out if splits == 1 else qkv.new_empty(rows, heads, splits, dim, dtype=torch.float32)
        log_totals = qkv.new_empty(rows, heads, splits, dtype=torch.float32)
        kernels.attend[(rows, heads, splits)](
            qkv, pages, plan, shares, log_totals, dim**-0.5, *shape, PAGE, block, splits, 32
        )
        if splits > 1:
            kernels.combine[(rows * heads,)](shares, log_totals, out, dim, block, splits)
        for span in self._gathered:
            out[span.rows] = span.attend(layer, qkv[:, :heads])
        return out.flatten(1)
