"""Attention for training: torch's fused kernels on a GPU, and plain products, a block of queries at a time, on a CPU.

torch's CPU kernel is no faster in bfloat16 than in float32, and takes more than half of a small model's step.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from papagan.model.transformer import causal_attention
from papagan_training.train.packing import Packing

QUERY_BLOCK = 64
# Not cuDNN's attention, which torch prefers on some GPUs: it builds a kernel for each new length.
_FOR_ANY_LENGTH = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def attention_for(length: int, packing: Packing | None, device: torch.device, compiled: bool) -> Callable[..., Tensor]:
    if device.type == "cpu" and not compiled:
        blocks = [_block(start, min(start + QUERY_BLOCK, length), packing) for start in range(0, length, QUERY_BLOCK)]
        return lambda layer, q, k, v: _BlockAttention.apply(q, k, v, blocks)
    if packing is None:
        return _fused
    return partial(_fused_by_branch, [(path.to(device), shared) for path, shared in packing.branches])


def _fused(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    group = q.shape[-2] // k.shape[-2]
    if q.is_cuda and group > 1:
        # Of CUDA's fused kernels, the one that float32 and a T4 depend on cannot share keys between heads.
        k, v = k.repeat_interleave(group, dim=-2), v.repeat_interleave(group, dim=-2)
    return causal_attention(layer, q, k, v)


def _fused_by_branch(branches: list[tuple[Tensor, int]], layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    index, lengths = torch.cat([path for path, _ in branches]), [len(path) for path, _ in branches]
    parts = zip(*(x.index_select(1, index).split(lengths, dim=1) for x in (q, k, v)), strict=True)
    with sdpa_kernel(_FOR_ANY_LENGTH):
        outs = [_fused(layer, *part) for part in parts]
    return torch.cat([out[:, shared:] for out, (_, shared) in zip(outs, branches, strict=True)], dim=1)


class _Block(NamedTuple):
    queries: slice
    keys: slice | Tensor  # those that any of the queries attends to
    mask: Tensor  # added to the scores of the last keys, shaped [queries, 1, keys]


def _block(start: int, end: int, packing: Packing | None) -> _Block:
    queries = torch.arange(start, end)[:, None, None]
    if packing is None:
        return _Block(slice(start, end), slice(end), torch.where(queries.flatten() <= queries, 0, -torch.inf))
    keys = (packing.last_readers[:end] >= start).nonzero().flatten()
    seen = (keys <= queries) & (queries <= packing.last_readers[keys])
    return _Block(slice(start, end), keys, torch.where(seen, 0, -torch.inf))


def _by_key_head(x: Tensor, key_heads: int) -> Tensor:
    """[sequences, tokens, heads, size] as [sequences × key heads, tokens, heads that share those keys, size]."""
    return x.unflatten(2, (key_heads, -1)).transpose(1, 2).flatten(0, 1).contiguous()


def _by_token(x: Tensor, sequences: int) -> Tensor:
    return x.unflatten(0, (sequences, -1)).transpose(1, 2).flatten(2, 3)


class _BlockAttention(torch.autograd.Function):
    """Scores are float32, as rounding them ruins models with large keys. The other products are in the type of `v`."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, blocks: list[_Block]) -> Tensor:
        sequences, key_heads, dtype = len(q), k.shape[2], v.dtype
        q, k, v = (_by_key_head(x, key_heads) for x in (q, k, v))
        exact_q, exact_k = q.float() * q.shape[-1] ** -0.5, k.float()
        out, kept = torch.empty_like(q, dtype=dtype), []
        with torch.autocast("cpu", enabled=False):
            for queries, keys, mask in blocks:
                scores = exact_q[:, queries].flatten(1, 2) @ exact_k[:, keys, 0].mT
                scores.unflatten(1, (len(mask), -1))[..., -mask.shape[-1] :].add_(mask)
                kept.append(scores.softmax(-1).to(dtype))
                out[:, queries].flatten(1, 2).copy_(kept[-1] @ v[:, keys, 0])
        ctx.save_for_backward(q.to(dtype), k.to(dtype), v, *kept)
        ctx.blocks, ctx.key_heads = blocks, key_heads
        return _by_token(out, sequences)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, *kept = ctx.saved_tensors
        sequences, outer = len(outer), _by_key_head(outer, ctx.key_heads)
        d_q, d_k, d_v = torch.empty_like(q), torch.zeros_like(k), torch.zeros_like(v)
        for (queries, keys, _), shares in zip(ctx.blocks, kept, strict=True):
            d_out = outer[:, queries].flatten(1, 2)
            d_scores = torch.ops.aten._softmax_backward_data(d_out @ v[:, keys, 0].mT, shares, -1, shares.dtype)
            d_q[:, queries].flatten(1, 2).copy_(d_scores @ k[:, keys, 0])
            _add_rows(d_k, keys, d_scores.mT @ q[:, queries].flatten(1, 2))
            _add_rows(d_v, keys, shares.mT @ d_out)
        scale = q.shape[-1] ** -0.5
        return *(_by_token(each, sequences) for each in (d_q.mul_(scale), d_k.mul_(scale), d_v)), None


def _add_rows(total: Tensor, rows: slice | Tensor, values: Tensor) -> None:
    if isinstance(rows, slice):
        total[:, rows, 0].add_(values)
    else:
        total[:, :, 0].index_add_(1, rows, values)
