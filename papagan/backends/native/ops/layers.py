"""Embedding, norms and products."""

import math
from typing import Any

from papagan.backends.native.ops.machine import (
    call,
    copy_floats,
    entry,
    exact_helper,
    exp,
    f32,
    fill,
    floats,
    gather,
    helper,
    ints,
    prefetch,
    record_of,
    scatter,
)
from papagan.backends.native.records import (
    ACTIVATIONS,
    AHEAD,
    CHUNK,
    CHUNK_BYTES,
    EMBED,
    NORM,
    NORMS,
    OUTPUT,
    PANEL,
    PRODUCT,
    ROW_BLOCK,
    ROWS,
    TERM,
)

_embed, _norm, _output, _product, _term = map(record_of, (EMBED, NORM, OUTPUT, PRODUCT, TERM))
rows_at = record_of(ROWS)
_SWIGLU, _GELU, _RELU = map(ACTIVATIONS.index, ("swiglu", "gelu", "relu"))
_LAYER = NORMS.index("layer")


@entry
def embed(address: int, first: int, last: int, scratch: int) -> None:
    op = _embed(address, 0)
    for row in range(first, last):
        token = ints(op.tokens)[row]
        call(op.row, op.weights + token // PANEL * op.panel_bytes, op.blocks, token % PANEL, scratch)
        if op.extra:
            x, extra = floats(scratch), floats(op.extra + 4 * row * op.width)
            for n in range(op.width):
                x[n] += extra[n]
        scatter(scratch, op.width, op.out, rows_at(op.rows, 0).pitch, row)


@helper
def normalise(address: int, width: int, centred: bool, weight: int, eps: Any) -> None:
    x, scales, mean, squares = floats(address), floats(weight), f32(0), f32(0)
    if centred:
        for n in range(width):
            mean += x[n]
        mean /= f32(width)
    for n in range(width):
        x[n] -= mean
        squares += x[n] * x[n]
    scale = f32(1) / math.sqrt(squares / f32(width) + eps)
    for n in range(width):
        x[n] *= scale * scales[n]


@entry
def norm(address: int, first: int, last: int, scratch: int) -> None:
    """Normalise rows, if there is a norm, and round them for the products that read them."""
    op = _norm(address, 0)
    pitch, width, chunks = rows_at(op.rows, 0).pitch, op.width, (op.width + CHUNK - 1) // CHUNK
    for row in range(first, last):
        source_row = ints(op.chosen)[row] if op.chosen else row
        if op.source_rows:
            gather(op.source, rows_at(op.source_rows, 0).pitch, source_row, 0, width, scratch)
        else:
            copy_floats(op.source + 4 * source_row * width, scratch, width)
        fill(scratch + 4 * width, chunks * CHUNK - width, f32(0))
        if op.kind:
            normalise(scratch, width, op.kind == _LAYER, op.weight, op.eps)
        if op.bias:
            x, bias = floats(scratch), floats(op.bias)
            for n in range(width):
                x[n] += bias[n]
        if op.in_place:
            scatter(scratch, width, op.source, pitch, row)
        for n in range(op.output_count):
            out = _output(op.outputs, n)
            call(out.round, scratch, chunks, out.address + row * out.size, pitch * out.size)


@exact_helper
def _gelu(x: Any) -> Any:
    """With the error function of Abramowitz and Stegun's 7.1.26, which is right to 1.5e-7."""
    t = f32(1) / (f32(1) + f32(0.3275911 / math.sqrt(2)) * abs(x))
    series = f32(1.421413741) + t * (f32(-1.453152027) + t * f32(1.061405429))
    tail = f32(0.5) * t * (f32(0.254829592) + t * (f32(-0.284496736) + t * series)) * exp(f32(-0.5) * x * x)
    return x * (tail if x < 0 else f32(1) - tail)


@exact_helper
def _activate(kind: int, address: int, gates: int) -> None:
    """One chunk, so that every row takes the same instructions."""
    x, gate = floats(address), floats(gates)
    if kind == _SWIGLU:
        for n in range(CHUNK):
            x[n] *= gate[n] / (f32(1) + exp(-gate[n]))
    elif kind == _GELU:
        for n in range(CHUNK):
            x[n] = _gelu(x[n])
    elif kind == _RELU:
        for n in range(CHUNK):
            x[n] = f32(0) if x[n] < 0 else x[n]
    else:
        for n in range(CHUNK):
            x[n] /= f32(1) + exp(f32(-2 * math.sqrt(2 / math.pi)) * x[n] * (f32(1) + f32(0.044715) * x[n] * x[n]))


@helper
def _start_sums(sums: int, count: int, keep: bool, bias: int, panel: int) -> None:
    if not keep:
        fill(sums, count * PANEL, f32(0))
    if bias:
        own = floats(bias + panel * CHUNK_BYTES)
        for row in range(count):
            x = floats(sums + row * CHUNK_BYTES)
            for n in range(PANEL):
                x[n] += own[n]


@entry
def product(address: int, first: int, last: int, scratch: int) -> None:
    """An item is a panel: 32 results for every row. With an activation they are the next product's chunk."""
    op = _product(address, 0)
    rows = rows_at(op.rows, 0)
    starts, pitch, gates = ints(rows.adapter_starts), rows.pitch, scratch + ROW_BLOCK * CHUNK_BYTES
    for n in range(op.term_count):  # the kernels prefetch all but the start of a run
        term = _term(op.terms, n)
        if term.first < last and first < term.last and not term.adapter:
            for line in range(AHEAD // 64):
                prefetch(term.weights + max(0, first - term.first) * term.panel_bytes + 64 * line)
    for panel in range(first, last):
        for block in range((rows.count + ROW_BLOCK - 1) // ROW_BLOCK):
            top = block * ROW_BLOCK
            count = min(ROW_BLOCK, rows.count - top)
            sums = scratch if op.activation else op.out + (panel * pitch + top) * CHUNK_BYTES
            _start_sums(sums, count, op.accumulate != 0, op.bias, panel)
            if op.activation == _SWIGLU:
                _start_sums(gates, count, False, op.gate_bias, panel)
            for n in range(op.term_count):
                term = _term(op.terms, n)
                low, high = top, top + count
                if term.adapter:
                    low, high = max(low, starts[term.adapter]), min(high, starts[term.adapter + 1])
                if term.first <= panel < term.last and low < high:
                    weights = term.weights + (panel - term.first) * term.panel_bytes
                    inputs = term.input + (term.input_chunk * pitch + low) * term.input_size
                    out = (gates if term.gate else sums) + (low - top) * CHUNK_BYTES
                    call(term.product, weights, term.blocks, inputs, pitch * term.input_size, out, high - low)
            if op.activation:
                for row in range(count):
                    _activate(op.activation, sums + row * CHUNK_BYTES, gates + row * CHUNK_BYTES)
                for n in range(op.output_count):
                    output = _output(op.outputs, n)
                    call(output.round, sums, count, output.address + (panel * pitch + top) * output.size, output.size)
