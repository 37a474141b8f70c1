"""Attention's two products over the paged cache, for a few queries that share their keys and values.

For one head, a page holds its keys as [head width][16 tokens] and then its values as [16 tokens][head width]. Both
products are then a broadcast number times a vector of the cache, with no sum across lanes.
"""

from llvmlite import ir

from papagan.backends.native.kernels.emit import F16, F32, I32, I64, Function, Value, Vector
from papagan.backends.native.records import QUERY_TILES
from papagan.backends.native.target import InstructionSet
from papagan.engine.pages import PAGE

_FLOATS = Vector(F32, PAGE)


def emit_attention(module: ir.Module, isa: InstructionSet, width: int, item: int) -> None:
    """`width` is a head's, rounded up to 16; `item` is the size of a cached number, 2 or 4."""
    room = 24 if isa.lanes == 16 else 6  # for sums, in vectors of 16
    for queries in QUERY_TILES:
        _emit_scores(module, queries, min(4, room // queries), width, item)
        _emit_values(module, queries, min(8, room // queries), width, item)
    _emit_store(module, width, item)


class _Sums:
    """A tile of sums that stays in registers."""

    def __init__(self, f: Function, queries: int, vectors: int) -> None:
        self.places = [[f.local(64) for _ in range(vectors)] for _ in range(queries)]
        for row in self.places:
            for place in row:
                place.store(f.constant(_FLOATS, 0.0))

    def add(self, numbers: Value, stride: Value | int, sources: list[Value], item: int) -> None:
        vectors = [source.load(Vector(F16 if item == 2 else F32, PAGE)).to(F32) for source in sources]
        for query, row in enumerate(self.places):
            number = (numbers + stride * query).load(F32)
            for place, vector in zip(row, vectors, strict=True):
                place.store(place.load(_FLOATS).plus_product(number, vector))

    def write(self, out: Value, stride: Value | int) -> None:
        for query, row in enumerate(self.places):
            for n, place in enumerate(row):
                (out + stride * query + 64 * n).store(place.load(_FLOATS))


def _page(cache: Value, page_stride: Value, table: Value, index: Value, last: Value) -> Value:
    return cache + (table + index.at_most(last) * 4).load(I32).to(I64) * page_stride


def _emit_scores(module: ir.Module, queries: int, wide: int, width: int, item: int) -> None:
    """`scores(keys, page stride, table, length, queries, out, its stride)`. It writes up to 63 scores too many."""
    with Function(module, f"scores{queries}", "pipippi") as f:
        keys, page_stride, table, length, q, out, stride = f.arguments
        last = (length - 1) // PAGE
        with f.loop(last // wide + 1) as n:
            pages = [_page(keys, page_stride, table, n * wide + k, last) for k in range(wide + 4)]
            sums = _Sums(f, queries, wide)
            with f.loop(width // 2) as pair:
                for page in pages[-wide:]:
                    for line in range(0, 2 * PAGE * item, 64):
                        (page + pair * (2 * PAGE * item) + line).prefetch()
                for d in (pair * 2, pair * 2 + 1):
                    sums.add(q + d * 4, 4 * width, [page + d * (PAGE * item) for page in pages[:wide]], item)
            sums.write(out + n * (64 * wide), stride)


def _emit_values(module: ir.Module, queries: int, wide: int, width: int, item: int) -> None:
    """`values(values, page stride, table, length, out, weights, their stride)`."""
    with Function(module, f"values{queries}", "pipippi") as f:
        values, page_stride, table, length, out, weights, stride = f.arguments
        last = (length - 1) // PAGE
        for first in range(0, width, wide * PAGE):
            columns = range(first, min(width, first + wide * PAGE), PAGE)
            sums = _Sums(f, queries, len(columns))
            with f.loop(last + 1) as n:
                page, coming = (_page(values, page_stride, table, index, last) for index in (n, n + 2))
                with f.loop((length - n * PAGE).at_most(PAGE)) as token:
                    row = token * (width * item)
                    for column in columns[:: 4 // item]:
                        (coming + row + column * item).prefetch()
                    sources = [page + row + column * item for column in columns]
                    sums.add(weights + (n * PAGE + token) * 4, stride, sources, item)
            sums.write(out + 4 * first, 4 * width)


def _emit_store(module: ir.Module, width: int, item: int) -> None:
    """`store(key, value, one head's page, token)`."""
    kind = F16 if item == 2 else F32
    with Function(module, "store", "pppi") as f:
        key, value, page, token = f.arguments

        def narrowed(source: Value) -> Value:
            x = source.load(_FLOATS)
            if item == 2:  # an infinity would spoil even the queries that give this token no weight
                x = (x < -65504.0).choose(x.like(-65504.0), (x.like(65504.0) < x).choose(x.like(65504.0), x))
            return x.to(kind)

        with f.loop(width // PAGE) as n:
            keys = narrowed(key + n * 64)
            for d in range(PAGE):
                (page + ((n * PAGE + d) * PAGE + token) * item).store(keys.take([d]))
            (page + ((token + PAGE) * width + n * PAGE) * item).store(narrowed(value + n * 64))
