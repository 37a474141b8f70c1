"""Positions, RoPE, the cache and attention."""

from papagan.backends.native.ops.layers import normalise, rows_at
from papagan.backends.native.ops.machine import (
    call,
    copy_floats,
    entry,
    exponentiate,
    f32,
    fill,
    floats,
    gather,
    ints,
    largest_of,
    longs,
    record_of,
)
from papagan.backends.native.records import ATTENTION, PLAN, QUERY_TILES, ROW, SPAN, TILE
from papagan.engine.pages import PAGE

_attention, _plan, _row, _span, _tile = map(record_of, (ATTENTION, PLAN, ROW, SPAN, TILE))
_, _FEW, _MOST = QUERY_TILES


@entry
def plan(address: int, first: int, last: int, scratch: int) -> None:
    """From spans to rows, and to the tiles of queries that attend together."""
    op, row, tiles = _plan(address, 0), 0, 0
    for n in range(longs(op.span_count)[0]):
        span = _span(op.spans, n)
        queries = span.length * op.group
        for k in range((queries + _MOST - 1) // _MOST):
            tile = _tile(op.tiles, tiles + k)
            tile.first, tile.count = row * op.group + k * _MOST, min(_MOST, queries - k * _MOST)
        tiles += (queries + _MOST - 1) // _MOST
        for k in range(span.length):
            each = _row(op.row_table, row + k)
            each.position, each.table = span.start + k, op.table + span.slot * op.table_stride
            each.visible = span.start + (k + 1 if op.causal else span.length)
        row += span.length
    longs(op.tile_count)[0] = tiles


@entry
def rotate(address: int, first: int, last: int, scratch: int) -> None:
    """An item is a row's key, value and queries for one cached head. Keys and values go into the cache."""
    op = _attention(address, 0)
    rows, width, half, group = rows_at(op.rows, 0), op.head_width, op.rotary // 2, op.heads // op.kv_heads
    key, value, spare = scratch, scratch + 4 * op.cache_width, scratch + 8 * op.cache_width
    fill(scratch, 2 * op.cache_width, f32(0))
    for item in range(first, last):
        head, row = item // rows.count, item % rows.count
        own = _row(op.row_table, row)
        cos = floats(op.turns + 4 * own.position * op.rotary)
        for n in range(group + 1):
            is_key = n == group
            start = op.key_at + head * width if is_key else (head * group + n) * width
            source = gather(op.qkv, rows.pitch, row, start, width, spare)
            if op.q_norm:
                normalise(source, width, False, op.k_norm if is_key else op.q_norm, op.eps)
            out = key if is_key else op.queries + 4 * ((head * rows.count + row) * group + n) * op.cache_width
            x, y = floats(source), floats(out)
            for d in range(half):
                y[d] = x[d] * cos[d] - x[half + d] * cos[half + d]
            for d in range(half):
                y[half + d] = x[half + d] * cos[d] + x[d] * cos[half + d]
            copy_floats(source + 4 * op.rotary, out + 4 * op.rotary, width - op.rotary)
        copy_floats(gather(op.qkv, rows.pitch, row, op.value_at + head * width, width, spare), value, width)
        page = op.cache + ints(own.table)[own.position // PAGE] * op.page_stride + head * op.head_stride
        call(op.store, key, value, page, own.position % PAGE)


@entry
def attend(address: int, first: int, last: int, scratch: int) -> None:
    """An item is a tile of queries for one cached head.

    Past its own position a query's weights are exactly 0, so its result does not depend on its neighbours in the tile.
    """
    op = _attention(address, 0)
    tiles, row_count, group = longs(op.tile_count)[0], rows_at(op.rows, 0).count, op.heads // op.kv_heads
    totals, sums, stride = floats(scratch), scratch + 64, op.score_stride
    scores = sums + 4 * _MOST * op.cache_width
    for item in range(first, last):
        head, tile = item // tiles, _tile(op.tiles, item % tiles)
        furthest = _row(op.row_table, (tile.first + tile.count - 1) // group)
        table, length = furthest.table, furthest.visible
        kernels = longs(op.kernels + 16 * (0 if tile.count == 1 else 1 if tile.count <= _FEW else 2))
        keys = op.cache + head * op.head_stride
        queries = op.queries + 4 * (head * row_count * group + tile.first) * op.cache_width
        call(kernels[0], keys, op.page_stride, table, length, queries, scores, stride)
        for n in range(tile.count):
            own, visible = scores + n * stride, _row(op.row_table, (tile.first + n) // group).visible
            whole = (visible + 63) & -64  # no loop has a remainder
            fill(own + 4 * visible, whole - visible, f32(-1e30))
            totals[n] = exponentiate(own, own, whole, largest_of(own, whole), op.scale)
            fill(own + 4 * whole, length - whole, f32(0))
        call(kernels[1], keys + op.head_stride // 2, op.page_stride, table, length, sums, scores, stride)
        for n in range(tile.count):
            row, member = (tile.first + n) // group, (tile.first + n) % group
            out = floats(op.out + 4 * (row * op.heads + head * group + member) * op.head_width)
            x, share = floats(sums + 4 * n * op.cache_width), f32(1) / totals[n]
            for d in range(op.head_width):
                out[d] = x[d] * share
