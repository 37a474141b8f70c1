"""Attention that reads the pages where they lie: one launch for all of a step's prompts, and one for its other tokens.

The kernels learn everything about a step from its plan, so a graph of them serves any step of the same size. The plan
has a row for each token:

    POSITION    -1 in a row that only pads the step
    KEYS        how many keys the token sees; 0 if it is part of a prompt
    TILE_START  prompts are cut into tiles; row i gives the first token of tile i,
    TILE_ROWS   and how many tokens it has; 0 past the last tile
    PAGES...    the pages of the token's slot
"""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from papagan.backends.torch.attention import Cache
from papagan.backends.torch.kernels import has_tensor_cores
from papagan.engine.backend import Span
from papagan.engine.pages import PAGE

POSITION, KEYS, TILE_START, TILE_ROWS, PAGES = (tl.constexpr(column) for column in range(5))
SHORT_SPAN = 8  # up to here tokens attend one by one; a longer span is a prompt, and goes through the tensor cores
_BUSY_PROGRAMS = 256  # about two for each multiprocessor of an H100
_STRIDE = 32  # keys at a time


def _tile(cache: Cache) -> tuple[int, int]:
    """The queries of a tile, and the keys that it takes at a time: as many as fit in a program's registers."""
    if not has_tensor_cores(cache.device, cache.values.dtype):
        return 16, 16
    return 64 if cache.config.head_dim <= 128 else 32, _STRIDE


def most_tiles(tokens: int) -> int:
    """A prompt has more than `SHORT_SPAN` tokens, and a whole tile at least twice as many."""
    return tokens // SHORT_SPAN


def make_plan(cache: Cache, spans: Sequence[Span], rows: int) -> tuple[NDArray[np.int32], int]:
    """The plan, padded to `rows`, and its number of tiles."""
    table, tile_rows = cache.pages.table, _tile(cache)[0]
    positions: list[int] = []
    keys: list[int] = []
    slots: list[int] = []
    tiles: list[tuple[int, int]] = []
    for span in spans:
        count = len(span.tokens)
        if count > SHORT_SPAN:
            tiles += [(len(positions) + done, min(tile_rows, count - done)) for done in range(0, count, tile_rows)]
        keys += [0] * count if count > SHORT_SPAN else range(span.start + 1, span.end + 1)
        positions += range(span.start, span.end)
        slots += [span.slot] * count
    plan = np.zeros((rows, PAGES.value + table.shape[1]), dtype=np.int32)
    plan[:, POSITION.value] = positions + [-1] * (rows - len(positions))
    plan[: len(keys), KEYS.value] = keys
    plan[: len(tiles), TILE_START.value : PAGES.value] = np.reshape(tiles, (-1, 2))
    plan[: len(slots), PAGES.value :] = table[slots]
    return plan, len(tiles)


class KernelAttention:
    """`tiles` may be more than the plan has. The output is in `dtype`, for the product that follows."""

    def __init__(self, cache: Cache, plan: Tensor, tiles: int, dtype: torch.dtype) -> None:
        self._cache, self._plan, self._tiles, self._dtype = cache, plan, tiles, dtype

    def __call__(self, layer: int, qkv: Tensor) -> Tensor:
        cache, plan, config = self._cache, self._plan, self._cache.config
        rows, heads, dim, pages = len(qkv), config.heads, config.head_dim, cache.values[layer]
        block, scale = max(16, triton.next_power_of_2(dim)), dim**-0.5
        shape = (plan.shape[1], heads, config.n_kv_heads, dim, PAGE, block)
        grid = (rows, triton.cdiv(qkv.shape[1], 8))
        rotate_and_cache[grid](qkv, pages, plan, cache.cos, cache.sin, *shape, config.rotary_dim // 2, 8)
        # Few tokens would leave most of the GPU idle, so their keys are shared out.
        splits = 16 if rows * heads * 8 <= _BUSY_PROGRAMS else 4 if rows * heads < _BUSY_PROGRAMS else 1
        out = qkv.new_empty(rows, heads, dim, dtype=self._dtype)
        shares = out if splits == 1 else qkv.new_empty(rows, heads, splits, dim)
        log_totals = qkv.new_empty(rows, heads, splits)
        attend_tokens[(rows, heads, splits)](qkv, pages, plan, shares, log_totals, scale, *shape, splits, _STRIDE)
        if splits > 1:
            combine[(rows * heads,)](shares, log_totals, out, dim, block, splits)
        if self._tiles:  # last: the kernels above leave zeros for the tokens of prompts
            attend_prompts[(self._tiles, heads)](qkv, pages, plan, out, scale, *shape, *_tile(cache))
        return out.flatten(1)


@triton.jit
def rotate_and_cache(
    qkv: tl.tensor,
    cache: tl.tensor,
    plan: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    PLAN: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    PAGE: tl.constexpr,
    BLOCK: tl.constexpr,
    HALF: tl.constexpr,
    SHARE: tl.constexpr,
) -> None:
    """One program for SHARE heads of a token. Queries turn in place; keys, turned, and values go to the cache."""
    row = tl.program_id(0)
    position = tl.load(plan + row * PLAN + POSITION)
    if position >= 0:
        heads = (tl.program_id(1) * SHARE + tl.arange(0, SHARE))[:, None]
        dims = tl.arange(0, BLOCK)[None, :]
        inside = (heads < HEADS + 2 * KV_HEADS) & (dims < DIM)
        turns = (heads < HEADS + KV_HEADS) & (dims < 2 * HALF)
        source = qkv + (row * (HEADS + 2 * KV_HEADS) + heads) * DIM
        angle = position * HALF + dims % HALF
        values = tl.load(source + dims, inside, 0.0)
        partner = tl.load(source + tl.where(dims < HALF, dims + HALF, dims - HALF), turns, 0.0)
        turned = values * tl.load(cos + angle) + tl.where(dims < HALF, -partner, partner) * tl.load(sin + angle)
        values = tl.where(turns, turned, values)
        tl.debug_barrier()  # every partner is read before any is overwritten
        tl.store(source + dims, values, inside & (heads < HEADS))
        page = tl.load(plan + row * PLAN + PAGES + position // PAGE).to(tl.int64)
        cells = (page * 2 * KV_HEADS + heads - HEADS) * PAGE + position % PAGE
        tl.store(cache + cells * DIM + dims, values, inside & (heads >= HEADS))


@triton.jit
def _load_keys_and_values(
    cache: tl.tensor,
    pages: tl.tensor,
    positions: tl.tensor,
    length: tl.tensor,
    head: tl.tensor,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    PAGE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Each [positions, BLOCK], with zeros from `length` on, where the cache may hold anything."""
    dims = tl.arange(0, BLOCK)
    seen = positions < length
    page = tl.load(pages + positions // PAGE, seen, 0).to(tl.int64)
    cells = (page * 2 * KV_HEADS + head) * PAGE + positions % PAGE
    keys = cache + cells[:, None] * DIM + dims[None, :]
    wanted = seen[:, None] & (dims < DIM)[None, :]
    return tl.load(keys, wanted, 0.0), tl.load(keys + KV_HEADS * PAGE * DIM, wanted, 0.0)


@triton.jit
def attend_tokens(
    qkv: tl.tensor,
    cache: tl.tensor,
    plan: tl.tensor,
    out: tl.tensor,
    log_totals: tl.tensor,
    scale: float,
    PLAN: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    PAGE: tl.constexpr,
    BLOCK: tl.constexpr,
    SPLITS: tl.constexpr,
    STRIDE: tl.constexpr,
) -> None:
    """One program a token, head and share of the keys, with a running softmax. `combine` joins the shares."""
    row, head, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    length = tl.load(plan + row * PLAN + KEYS)
    pages, key_head = plan + row * PLAN + PAGES, head // (HEADS // KV_HEADS)
    dims = tl.arange(0, BLOCK)
    q = tl.load(qkv + (row * (HEADS + 2 * KV_HEADS) + head) * DIM + dims, dims < DIM, 0.0) * scale
    best, total = tl.full((), -1e30, tl.float32), tl.full((), 0.0, tl.float32)
    mixed = tl.zeros((BLOCK,), tl.float32)
    start = split * STRIDE
    while start < length:
        positions = start + tl.arange(0, STRIDE)
        keys, values = _load_keys_and_values(cache, pages, positions, length, key_head, KV_HEADS, DIM, PAGE, BLOCK)
        scores = tl.where(positions < length, tl.sum(keys.to(tl.float32) * q[None, :], 1), -1e30)
        higher = tl.maximum(best, tl.max(scores))
        weights, fade = tl.exp(scores - higher), tl.exp(best - higher)
        mixed = mixed * fade + tl.sum(weights[:, None] * values.to(tl.float32), 0)
        best, total = higher, total * fade + tl.sum(weights)
        start += SPLITS * STRIDE
    share = (row * HEADS + head) * SPLITS + split
    total = tl.maximum(total, 1.0)  # it is less only with no keys at all
    tl.store(out + share * DIM + dims, mixed / total, dims < DIM)
    if SPLITS > 1:
        tl.store(log_totals + share, best + tl.log(total))


@triton.jit
def combine(
    shares: tl.tensor,
    log_totals: tl.tensor,
    out: tl.tensor,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    index, dims = tl.program_id(0), tl.arange(0, BLOCK)
    splits = index * SPLITS + tl.arange(0, SPLITS)
    logs = tl.load(log_totals + splits)
    weights = tl.exp(logs - tl.max(logs))
    parts = tl.load(shares + splits[:, None] * DIM + dims[None, :], dims[None, :] < DIM, 0.0)
    tl.store(out + index * DIM + dims, tl.sum(weights[:, None] * parts, 0) / tl.sum(weights), dims < DIM)


@triton.jit
def attend_prompts(
    qkv: tl.tensor,
    cache: tl.tensor,
    plan: tl.tensor,
    out: tl.tensor,
    scale: float,
    PLAN: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    PAGE: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    STRIDE: tl.constexpr,
) -> None:
    """Flash attention: one program a tile and head, over the slot's keys up to the tile's last token."""
    tile, head = tl.program_id(0), tl.program_id(1)
    count = tl.load(plan + tile * PLAN + TILE_ROWS)
    if count > 0:
        first = tl.load(plan + tile * PLAN + TILE_START)
        position = tl.load(plan + first * PLAN + POSITION)
        length = position + count
        pages, key_head = plan + first * PLAN + PAGES, head // (HEADS // KV_HEADS)
        rows, dims = tl.arange(0, ROWS)[:, None], tl.arange(0, BLOCK)[None, :]
        live = (rows < count) & (dims < DIM)
        q = tl.load(qkv + ((first + rows) * (HEADS + 2 * KV_HEADS) + head) * DIM + dims, live, 0.0)
        q = (q * scale).to(cache.dtype.element_ty)
        best, total = tl.full((ROWS,), -1e30, tl.float32), tl.zeros((ROWS,), tl.float32)
        mixed = tl.zeros((ROWS, BLOCK), tl.float32)
        for start in range(0, length, STRIDE):
            positions = start + tl.arange(0, STRIDE)
            keys, values = _load_keys_and_values(cache, pages, positions, length, key_head, KV_HEADS, DIM, PAGE, BLOCK)
            scores = tl.dot(q, tl.trans(keys), input_precision="ieee")
            scores = tl.where(positions[None, :] <= position + rows, scores, -1e30)
            higher = tl.maximum(best, tl.max(scores, 1))
            weights, fade = tl.exp(scores - higher[:, None]), tl.exp(best - higher)
            mixed = tl.dot(weights.to(values.dtype), values, mixed * fade[:, None], input_precision="ieee")
            best, total = higher, total * fade + tl.sum(weights, 1)
        tl.store(out + ((first + rows) * HEADS + head) * DIM + dims, mixed / total[:, None], live)
