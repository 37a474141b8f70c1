"""A transformer's layers as a list of compiled operations. The decoder and the encoder are both written with these."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from papagan.backends.native import records
from papagan.backends.native.library import Library
from papagan.backends.native.records import ACTIVATIONS, CHUNK, CHUNK_BYTES, NORMS, QUERY_TILES, Rounding
from papagan.backends.native.threads import Program, allocate
from papagan.backends.native.weights import Matrix, chunks_for, padded
from papagan.engine.pages import PAGE

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Linear:
    matrix: Matrix
    bias: Floats | None = None
    adapters: dict[int, tuple[Matrix, Matrix]] = field(default_factory=dict)  # each adds B @ A for its own rows


@dataclass(frozen=True)
class Norm:
    kind: str
    eps: float
    weight: Floats
    bias: Floats | None = None


class Rows:
    """How many rows a part of the step has, and which of them belong to each adapter."""

    def __init__(self, most: int, adapters: int = 0) -> None:
        self.most = most
        self.adapter_starts = np.zeros(adapters + 2, np.int32)
        self.record = np.array([0, 1, self.adapter_starts.ctypes.data], np.int64)

    def set(self, count: int) -> None:
        self.record[0] = count
        self.record[1] = count | 1  # with an even pitch, a row's chunks would fight over a few sets of the cache


class Cache:
    """Keys and values as [page][layer][head], so that memory is touched a page at a time."""

    def __init__(self, pages: int, layers: int, heads: int, head_width: int, item: int) -> None:
        self.heads, self.head_width, self.item = heads, head_width, item
        self.width = -(-head_width // PAGE) * PAGE
        self.head_bytes = 2 * PAGE * self.width * item
        # An odd number of heads to a page spreads one head's pages over the sets of the processor's caches.
        self.pages = allocate(pages * (layers * heads | 1) * self.head_bytes).reshape(pages, -1)


class Batch:
    """What a step is to run, and the buffers that every program for it shares."""

    def __init__(self, tokens: int, table: NDArray[np.int32], heads: int, adapters: int = 0) -> None:
        self.rows, self.table, self.heads = Rows(tokens, adapters), table, heads
        self.tokens = np.zeros(tokens, np.int32)
        self.spans = np.zeros((tokens, records.SPAN.itemsize // 8), np.int64)
        self.span_count, self.tile_count = np.zeros(1, np.int64), np.zeros(1, np.int64)
        self._buffers: dict[tuple[str, int], NDArray[np.uint8]] = {}

    def load(self, tokens: Sequence[int] | NDArray[np.int32], spans: Sequence[tuple[int, int, int]]) -> None:
        """`spans` are each a slot, a start and a length."""
        self.tokens[: len(tokens)] = tokens
        self.spans[: len(spans)] = spans
        self.span_count[0] = len(spans)
        self.rows.set(len(tokens))

    def buffer(self, name: str, row_bytes: int) -> NDArray[np.uint8]:
        if (name, row_bytes) not in self._buffers:
            self._buffers[name, row_bytes] = allocate((self.rows.most + max(QUERY_TILES)) * row_bytes)
        return self._buffers[name, row_bytes]

    def tiles(self, name: str, width: int) -> NDArray[np.uint8]:
        return self.buffer(name, chunks_for(width) * CHUNK_BYTES)


def scratch_bytes(widest: int, head_width: int, context: int) -> int:
    """What one thread needs for any layer."""
    attention = max(QUERY_TILES) * (_score_stride(context) + 4 * (head_width + 2 * CHUNK))
    return 2 * records.ROW_BLOCK * CHUNK_BYTES + 4 * widest + attention


def _score_stride(context: int) -> int:
    return 4 * (-(-context // 64) * 64 + 80)


class Input:
    """What some products multiply. Its producer rounds it once into each form that they ask for."""

    def __init__(self, graph: "Graph", name: str, width: int, rows: Rows, producer: NDArray[Any]) -> None:
        self.rows, self._graph, self._name, self._width, self._producer = rows, graph, name, width, producer
        self._outputs = np.zeros(len(Rounding), records.OUTPUT)
        self._forms: dict[Rounding, NDArray[np.uint8]] = {}
        producer["outputs"] = graph.address(self._outputs)

    def form(self, rounding: Rounding) -> NDArray[np.uint8]:
        if rounding not in self._forms:
            graph = self._graph
            buffer = graph.batch.buffer(self._name, chunks_for(self._width) * rounding.value)
            self._outputs[len(self._forms)] = graph.library.rounding(rounding), graph.address(buffer), rounding.value
            self._forms[rounding] = buffer
            self._producer["output_count"] = len(self._forms)
        return self._forms[rounding]


class Graph(Program):
    def __init__(self, library: Library, batch: Batch, cache: Cache, width: int, *, causal: bool) -> None:
        super().__init__(library)
        self.batch, self.cache, self.width = batch, cache, width
        self.rows, self.stream = batch.rows, batch.tiles("stream", width)
        self._chosen: NDArray[np.int32] | None = None
        self._places = {
            "row_table": batch.buffer("rows", records.ROW.itemsize),
            "tiles": batch.buffer("query tiles", batch.heads * records.TILE.itemsize),
            "tile_count": batch.tile_count,
        }
        spans = {"spans": batch.spans, "span_count": batch.span_count, "causal": causal}
        table = {"table": batch.table, "table_stride": batch.table.strides[0], "group": batch.heads // cache.heads}
        self.add("attention.plan", self.records(records.PLAN, self._places | spans | table))

    def embed(self, matrix: Matrix, extra: Floats | None = None) -> None:
        """The stream becomes the tokens' rows of `matrix`, plus the rows of `extra`."""
        rows = self.batch.rows.record
        fields = {"rows": rows, "tokens": self.batch.tokens, "width": self.width, "extra": extra, "out": self.stream}
        fields |= _weights(matrix) | {"row": self.library.row(matrix.layout)}
        self.add("layers.embed", self.records(records.EMBED, fields), count=rows)

    def narrow(self, rows: Rows, chosen: NDArray[np.int32]) -> None:
        """Go on with only these rows of the stream, and of what attention gives from now on."""
        fields = {"source": self.stream, "source_rows": self.rows.record, "chosen": chosen}
        self.stream = self._round("narrowed", self.width, rows, fields).form(Rounding.FLOAT32)
        self.rows, self._chosen = rows, chosen

    def norm(self, name: str, norm: Norm, *, in_place: bool = False) -> Input:
        """The stream, normalised."""
        fields = {"source": self.stream, "source_rows": self.rows.record, "in_place": in_place}
        fields |= {"kind": NORMS.index(norm.kind), "eps": norm.eps, "weight": norm.weight, "bias": norm.bias}
        return self._round(name, self.width, self.rows, fields)

    def project(self, x: Input, linears: Sequence[Linear], out: NDArray[np.uint8], *, add: bool = False) -> None:
        """Each one's results start at a whole chunk of `out`."""
        bias = None
        if any(linear.bias is not None for linear in linears):
            bias = np.concatenate(
                [padded(np.zeros(one.matrix.rows) if one.bias is None else one.bias) for one in linears]
            )
        firsts = np.cumsum([0, *(linear.matrix.panels for linear in linears)]).tolist()
        terms = self._terms(x, [(linear, first, False) for linear, first in zip(linears, firsts, strict=False)])
        self._product(x.rows, terms, {"bias": bias, "out": out, "accumulate": add})

    def activate(self, x: Input, activation: str, up: Linear, gate: Linear | None = None) -> Input:
        sides = {"bias": up} if gate is None else {"bias": up, "gate_bias": gate}
        terms = self._terms(x, [(linear, 0, linear is gate) for linear in sides.values()])
        fields = {name: padded(linear.bias) for name, linear in sides.items() if linear.bias is not None}
        producer = self._product(x.rows, terms, fields | {"activation": ACTIVATIONS.index(activation)})
        return Input(self, "activated", up.matrix.rows, x.rows, producer)

    def attend(
        self, x: Input, qkv: Sequence[Linear], layer: int, turns: Floats | None = None, norms: Sequence[Norm] = ()
    ) -> Input:
        """`turns` has RoPE's cosines and then its sines for each position; `norms` are those of queries and keys."""
        batch, cache = self.batch, self.cache
        starts = np.cumsum([linear.matrix.panels * CHUNK for linear in qkv]).tolist()
        self.project(x, qkv, batch.tiles("qkv", starts[2]))
        width = batch.heads * cache.head_width
        names = [f"{stage}{queries}" for queries in QUERY_TILES for stage in ("scores", "values")]
        store, *kernels = (self.library.attention(name, cache.width, cache.item) for name in ("store", *names))
        fields = self._places | {
            "rows": batch.rows.record,
            "qkv": batch.tiles("qkv", starts[2]),
            "key_at": starts[0],
            "value_at": starts[1],
            "queries": batch.buffer("queries", 4 * batch.heads * cache.width),
            "out": batch.buffer("attention", 4 * width),
            "heads": batch.heads,
            "kv_heads": cache.heads,
            "head_width": cache.head_width,
            "cache_width": cache.width,
            "rotary": 0 if turns is None else turns.shape[1],
            "turns": turns,
            "cache": cache.pages[0, layer * cache.heads * cache.head_bytes :],
            "page_stride": cache.pages.strides[0],
            "head_stride": cache.head_bytes,
            "store": store,
            "kernels": np.array(kernels, np.int64),
            "score_stride": _score_stride(batch.table.shape[1] * PAGE),
            "scale": cache.head_width**-0.5,
        }
        if norms:
            fields |= {"q_norm": norms[0].weight, "k_norm": norms[1].weight, "eps": norms[0].eps}
        arguments = self.records(records.ATTENTION, fields)
        self.add("attention.rotate", arguments, cache.heads, batch.rows.record)
        self.add("attention.attend", arguments, cache.heads, batch.tile_count)
        return self._round("attended", width, self.rows, {"source": fields["out"], "chosen": self._chosen})

    def _round(self, name: str, width: int, rows: Rows, fields: dict[str, Any]) -> Input:
        producer = self.records(records.NORM, fields | {"rows": rows.record, "width": width})
        self.add("layers.norm", producer, count=rows.record)
        return Input(self, name, width, rows, producer)

    def _terms(self, x: Input, parts: Sequence[tuple[Linear, int, bool]]) -> list[dict[str, Any]]:
        """The terms of (linear, first panel, whether it is a gate). Adapters' first halves run here, as one product."""
        terms, halves, used = [], [], 0
        ranks = self.batch.tiles("ranks", CHUNK * sum(a.panels for p in parts for a, _ in p[0].adapters.values()))
        for linear, first, gate in parts:
            terms.append(self._term(linear.matrix, first, x.form(linear.matrix.rounding)) | {"gate": gate})
            for adapter, (a, b) in linear.adapters.items():
                halves.append(self._term(a, used, x.form(a.rounding)) | {"adapter": adapter})
                terms.append(self._term(b, first, ranks) | {"gate": gate, "adapter": adapter, "input_chunk": used})
                used += a.panels
        if halves:
            self._product(x.rows, halves, {"out": ranks})
        return terms

    def _term(self, matrix: Matrix, first: int, source: Any) -> dict[str, Any]:
        kernel = {"product": self.library.product(matrix.layout, matrix.rounding), "input_size": matrix.rounding.value}
        return _weights(matrix) | kernel | {"first": first, "last": first + matrix.panels, "input": source}

    def _product(self, rows: Rows, terms: list[dict[str, Any]], fields: dict[str, Any]) -> NDArray[Any]:
        listed = {"rows": rows.record, "terms": self.records(records.TERM, *terms), "term_count": len(terms)}
        arguments = self.records(records.PRODUCT, fields | listed)
        self.add("layers.product", arguments, max(term["last"] for term in terms))
        return arguments


def _weights(matrix: Matrix) -> dict[str, Any]:
    return {"weights": matrix.data, "blocks": matrix.blocks, "panel_bytes": matrix.panel_bytes}
