"""The paged cache, and attention over it in plain torch."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from papagan.engine.backend import Span
from papagan.engine.pages import PAGE, PageTable
from papagan.model.config import PapaganConfig
from papagan.model.rope import rotation

SHORT_SPAN = 8  # up to here, tokens attend one by one in place; longer spans gather their keys for a fused kernel

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta", module=__name__)


class Cache:
    """Keys and values as [layer, page, key heads then value heads, place in page, head_dim]."""

    def __init__(self, config: PapaganConfig, pages: PageTable, dtype: torch.dtype, device: torch.device) -> None:
        self.config, self.pages, self.device = config, pages, device
        shape = (config.layers, pages.total, 2 * config.n_kv_heads, PAGE, config.head_dim)
        self.values = torch.empty(shape, dtype=dtype, device=device)
        self.rows = [layer.view(-1, config.head_dim) for layer in self.values]
        self.cos, self.sin = rotation(config, torch.arange(pages.context, device=device))

    def make_copies(self) -> None:
        for source, target in self.pages.copies:
            self.values[:, target] = self.values[:, source]
        self.pages.copies.clear()

    def row_numbers(self, slot: int, start: int, end: int) -> NDArray[np.int64]:
        """Where `rows` holds these positions for key head 0. Each further head is `PAGE` rows on."""
        positions = np.arange(start, end)
        first_rows = self.pages.table[slot, positions // PAGE].astype(np.int64) * (2 * self.config.n_kv_heads * PAGE)
        return first_rows + positions % PAGE

    def head_offsets(self) -> NDArray[np.int64]:
        return np.arange(2 * self.config.n_kv_heads) * PAGE


class GatheredSpan:
    """One span's attention over a copy of its slot's keys and values."""

    def __init__(self, cache: Cache, span: Span, first_row: int) -> None:
        self.rows = slice(first_row, first_row + len(span.tokens))
        self._cache = cache
        places = cache.head_offsets()[:, None] + cache.row_numbers(span.slot, 0, span.end)
        self._places = torch.from_numpy(places.ravel()).to(cache.device)
        self._causal = span.start == 0
        self._mask = None
        if span.start and len(span.tokens) > 1:
            hidden = torch.full((len(span.tokens), span.end), -torch.inf, dtype=cache.values.dtype, device=cache.device)
            self._mask = hidden.triu_(span.start + 1)

    def attend(self, layer: int, q: Tensor) -> Tensor:
        config = self._cache.config
        k, v = self._cache.rows[layer].index_select(0, self._places).view(2, 1, config.n_kv_heads, -1, config.head_dim)
        grouped = config.heads != config.n_kv_heads
        q = q[self.rows].transpose(0, 1)[None]
        out = F.scaled_dot_product_attention(q, k, v, self._mask, is_causal=self._causal, enable_gqa=grouped)
        return out[0].transpose(0, 1)


class InPlaceRows:
    """Attention for many single tokens at once that reads the pages where they lie, for a CPU.

    Copying keys out would take longer than using them. Scores are a matrix product sampled at each query's own keys,
    and the output is a weighted bag of value rows.
    """

    def __init__(self, cache: Cache, spans: Sequence[tuple[Span, int]]) -> None:
        config = cache.config
        self._cache = cache
        rows = [first + n for span, first in spans for n in range(len(span.tokens))]
        self.rows = slice(0, len(rows)) if rows[-1] == len(rows) - 1 else torch.tensor(rows)
        key_heads = np.arange(config.heads) // (config.heads // config.n_kv_heads) * PAGE
        # Attention does not mind the order of keys, and a sparse matrix wants its columns sorted.
        seen = [np.sort(cache.row_numbers(s.slot, 0, end + 1)) for s, _ in spans for end in range(s.start, s.end)]
        self._columns = torch.from_numpy(np.concatenate([(key_heads[:, None] + keys).ravel() for keys in seen]))
        lengths = torch.tensor([len(keys) for keys in seen]).repeat_interleave(config.heads)
        self._starts = F.pad(lengths.cumsum(0), (1, 0))
        size = (len(lengths), len(cache.rows[0]))
        zeros = torch.zeros(len(self._columns))
        self._pattern = torch.sparse_csr_tensor(self._starts, self._columns, zeros, size, check_invariants=False)
        self._padded = torch.full((len(lengths), int(lengths.max())), -torch.inf)
        ragged = self._padded.numel() > len(self._columns)
        self._filled = (
            (torch.arange(self._padded.shape[1]) < lengths[:, None]).view(-1).nonzero()[:, 0] if ragged else None
        )

    def attend(self, layer: int, q: Tensor) -> Tensor:
        config, rows = self._cache.config, self._cache.rows[layer]
        queries = q[self.rows].reshape(-1, config.head_dim)
        scores = torch.sparse.sampled_addmm(self._pattern, queries, rows.T, alpha=config.head_dim**-0.5).values()
        if self._filled is None:
            weights = scores.view_as(self._padded).softmax(-1).view(-1)
        else:
            weights = self._padded.put_(self._filled, scores).softmax(-1).take(self._filled)
        values = rows[config.n_kv_heads * PAGE :]
        out = F.embedding_bag(
            self._columns, values, self._starts, mode="sum", per_sample_weights=weights, include_last_offset=True
        )
        return out.view(-1, config.heads, config.head_dim)


def first_rows(spans: Sequence[Span]) -> list[tuple[Span, int]]:
    """Each span with the row of the step at which it starts."""
    starts = np.cumsum([0] + [len(span.tokens) for span in spans]).tolist()
    return list(zip(spans, starts, strict=False))


class TorchAttention:
    """One step's attention: what all layers share is worked out once."""

    def __init__(self, cache: Cache, spans: Sequence[Span]) -> None:
        self._cache = cache
        positions = torch.tensor([p for span in spans for p in range(span.start, span.end)], device=cache.device)
        cos, sin = (table[positions].to(cache.values.dtype) for table in (cache.cos, cache.sin))
        self._cos, self._sin = torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)
        written = np.concatenate([cache.row_numbers(span.slot, span.start, span.end) for span in spans])
        self._written = torch.from_numpy(written[:, None] + cache.head_offsets()).to(cache.device)
        self._parts: list[GatheredSpan | InPlaceRows] = []
        short = []
        for span, row in first_rows(spans):
            if cache.device.type == "cpu" and len(span.tokens) <= SHORT_SPAN:
                short.append((span, row))
            else:
                self._parts.append(GatheredSpan(cache, span, row))
        if short:
            self._parts.append(InPlaceRows(cache, short))

    def __call__(self, layer: int, qkv: Tensor) -> Tensor:
        config = self._cache.config
        turned = qkv[:, : config.heads + config.n_kv_heads, : config.rotary_dim]
        swapped = turned.roll(config.rotary_dim // 2, -1)
        turned.mul_(self._cos).addcmul_(swapped, self._sin)
        self._cache.rows[layer].index_put_((self._written,), qkv[:, config.heads :])
        q = qkv[:, : config.heads]
        if len(self._parts) == 1:
            return self._parts[0].attend(layer, q).flatten(1)
        out = q.new_empty(q.shape)
        for part in self._parts:
            out[part.rows] = part.attend(layer, q)
        return out.flatten(1)
