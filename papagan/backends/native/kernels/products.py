"""The one template of a matrix product, and the lookup of one row of a packed matrix.

A product decodes eight vectors of weights into registers and runs every row of input past them. So weights are read and
decoded once whatever the batch, and each row's sums come in an order that no other row can change.
"""

from collections.abc import Sequence

from llvmlite import ir

from papagan.backends.native.kernels.emit import F32, I8, I16, I32, I64, Function, Value, Vector
from papagan.backends.native.kernels.layouts import Block, Layout, words_of
from papagan.backends.native.records import AHEAD, CHUNK, CHUNK_BYTES, INT8_FIELDS, PANEL, Rounding
from papagan.backends.native.target import InstructionSet


def emit_product(module: ir.Module, isa: InstructionSet, layout: Layout, rounding: Rounding) -> None:
    """`product(panel, blocks, inputs, bytes between their chunks, sums, rows)` adds to `sums[rows][32]`."""
    wide = 2 if isa.lanes == 16 else 1  # vectors side by side: 32 registers hold two sets of eight, and 16 hold one
    parts = PANEL // (wide * isa.lanes)
    per_chunk = {Rounding.INT8: 1, Rounding.BFLOAT16: 2, Rounding.FLOAT32: 4}[rounding]
    groups = layout.chunks * per_chunk
    block_bytes, floats = layout.size * PANEL, Vector(F32, isa.lanes)
    lines = -(-block_bytes // (64 * parts * groups))
    decode = words_of if rounding is Rounding.BFLOAT16 else layout.decode
    arithmetic = _Integers(isa, layout) if layout.factors else _Floats(isa, rounding)

    with Function(module, "product", "pipipi") as f:
        panel, blocks, inputs, chunk_stride, sums, rows = f.arguments
        with f.loop(blocks) as n, f.loop(parts) as part:
            start = panel + n * block_bytes
            lanes = [(part * wide + t) * isa.lanes for t in range(wide)]
            sides = [Block(start, lane, isa.lanes, layout.words) for lane in lanes]
            factors = [_Factors(f, layout, side) for side in sides]
            with f.loop(groups) as group:
                for line in range(lines):
                    (start + ((part * groups + group) * lines + line) * 64 + AHEAD).prefetch()
                weights = [arithmetic.prepare(decode(side, group)) for side in sides]
                scales = [each.of(group) for each in factors]
                chunk = inputs + (n * layout.chunks + group // per_chunk) * chunk_stride + group % per_chunk * 32

                def add(some: Sequence[Value]) -> None:
                    places = [sums + row * CHUNK_BYTES + lane * 4 for row in some for lane in lanes]
                    records = [chunk + row * rounding.value for row in some]
                    totals = arithmetic.add([place.load(floats) for place in places], weights, scales, records)
                    for place, total in zip(places, totals, strict=True):
                        place.store(total)

                together = arithmetic.rows_together
                with f.loop(rows // together) as first:
                    add([first * together + r for r in range(together)])
                with f.loop(rows, rows - rows % together) as row:
                    add([row])


class _Factors:
    """A block's scales and minimums, decoded once and then found by group."""

    def __init__(self, f: Function, layout: Layout, block: Block) -> None:
        table = layout.factors(block) if layout.factors else [[]]
        self._kind, self._count, self._size = Vector(F32, block.lanes), len(table[0]), 4 * block.lanes
        self._space = f.local(len(table) * self._count * self._size)
        for n, factor in enumerate(factor for row in table for factor in row):
            (self._space + n * self._size).store(factor)

    def of(self, group: Value) -> list[Value]:
        return [(self._space + (group * self._count + n) * self._size).load(self._kind) for n in range(self._count)]


class _Floats:
    def __init__(self, isa: InstructionSet, rounding: Rounding) -> None:
        self._lanes, self._dot = isa.lanes, isa.bfloat_dot if rounding is Rounding.BFLOAT16 else None
        self.rows_together = 4

    def prepare(self, weights: list[Value]) -> list[Value]:
        return weights

    def add(self, totals: list[Value], weights: list[list[Value]], _: object, records: list[Value]) -> list[Value]:
        # Starting from zero keeps one row's chain of additions from waiting on the group before.
        sums = [total.like(0.0) for total in totals]
        for k in range(8):
            inputs = [(record + 4 * k).load(I32 if self._dot else F32).splat(self._lanes) for record in records]
            pairs = [(side[k], x) for x in inputs for side in weights]
            sums = [self._step(total, w, x) for total, (w, x) in zip(sums, pairs, strict=True)]
        return [total + part for total, part in zip(totals, sums, strict=True)]

    def _step(self, total: Value, w: Value, x: Value) -> Value:
        return total.f.call(self._dot, total.type, total, w, x) if self._dot else total.plus_product(w, x)


class _Integers:
    def __init__(self, isa: InstructionSet, layout: Layout) -> None:
        self._isa, self._layout = isa, layout
        # Two products of full bytes overflow 16 bits, unless the weight's sign moves over to the input.
        self._moves_sign = bool(isa.byte_pairs) and layout.largest > 127
        self._in_16_bits = 32767 // (2 * 127 * min(layout.largest, 128))
        self.rows_together = (2 if layout.split else 4) if isa.byte_dot else 1

    def prepare(self, weights: list[Value]) -> list[Value]:
        return [w ^ ~0x7F7F7F7F for w in weights] if self._moves_sign else weights

    def add(
        self, totals: list[Value], weights: list[list[Value]], factors: list[list[Value]], records: list[Value]
    ) -> list[Value]:
        layout = self._layout

        def field(name: str, kind: ir.Type) -> list[Value]:
            return [(record + INT8_FIELDS[name]).load(kind).splat(self._isa.lanes) for record in records]

        runs = [(range(8), field("negated_sum", I32))]
        if layout.split:
            lower = field("negated_lower_sum", I32)
            runs = [(range(4), lower), (range(4, 8), [a - b for a, b in zip(runs[0][1], lower, strict=True)])]
        for n, (vectors, negated_sums) in enumerate(runs):
            starts = [each * (0 if self._moves_sign else layout.zero) for each in negated_sums for _ in weights]
            dots = self._dots(starts, weights, records, vectors)
            scales = [side[n] * scale for scale in field("scale", F32) for side in factors]
            totals = [t.plus_product(dot.to(F32), scale) for t, dot, scale in zip(totals, dots, scales, strict=True)]
        if len(factors[0]) > len(runs):
            minimums = [(side[-1], total) for total in field("scaled_sum", F32) for side in factors]
            totals = [total.plus_product(*pair) for total, pair in zip(totals, minimums, strict=True)]
        return totals

    def _dots(self, sums: list[Value], weights: list[list[Value]], records: list[Value], vectors: range) -> list[Value]:
        """Rows and sides take turns, so that each instruction's latency hides behind the others'."""
        isa, f = self._isa, sums[0].f
        short: list[Value] = []
        for k in vectors:
            inputs = [(record + 4 * k).load(I32).splat(isa.lanes) for record in records]
            pairs = [(side[k], x) for x in inputs for side in weights]
            if isa.byte_dot:
                sums = [f.call(isa.byte_dot, s.type, s, *pair) for s, pair in zip(sums, pairs, strict=True)]
            elif isa.byte_pairs:
                products = [self._pairs(isa.byte_pairs[0], w.bits_as(I8), x.bits_as(I8)) for w, x in pairs]
                short = [a + b for a, b in zip(short, products, strict=True)] if short else products
                if (k + 1) % self._in_16_bits == 0:
                    widened = [f.call(isa.byte_pairs[1], sums[0].type, each, each.like(1)) for each in short]
                    sums, short = [a + b for a, b in zip(sums, widened, strict=True)], []
            else:
                sums = [_plain_dot(total, *pair) for total, pair in zip(sums, pairs, strict=True)]
        return sums

    def _pairs(self, instruction: str, w: Value, x: Value) -> Value:
        if self._moves_sign:
            if self._isa.lanes == 8:
                w, x = (w.f.call("llvm.x86.avx2.psign.b", w.type, each, w) for each in (w, x))
            else:
                w, x = ((w < 0).choose(each.like(0) - each, each) for each in (w, x))
        return w.f.call(instruction, Vector(I16, 2 * self._isa.lanes), w, x)


def _plain_dot(total: Value, w: Value, x: Value) -> Value:
    for shift in (0, 8, 16, 24):
        total += ((w >> shift) & 255) * (x << 24 - shift).shift_signed(24)
    return total


def emit_row(module: ir.Module, layout: Layout) -> None:
    """`row(panel, blocks, lane, out)` writes one row of the panel as float32."""
    with Function(module, "row", "piip") as f:
        panel, blocks, lane, out = f.arguments
        with f.loop(blocks) as n:
            block = Block(panel + n * (layout.size * PANEL), lane, 1, layout.words)
            factors = _Factors(f, layout, block)
            with f.loop(layout.chunks if layout.factors else 4) as group:
                place = out + n * (4 * layout.weights) + group * (4 * (CHUNK if layout.factors else 8))
                own = [factor.take([0] * 4) for factor in factors.of(group)]
                for k, vector in enumerate(layout.decode(block, group)):
                    if layout.factors:
                        whole = (vector.bits_as(I8).to(I32) & 255) - layout.zero
                        vector = whole.to(F32) * own[k // 4 if layout.split else 0]
                        vector = vector + own[1] if len(own) > 1 and not layout.split else vector
                    (place + f.constant(I64, 4 * k * vector.type.count)).store(vector)
