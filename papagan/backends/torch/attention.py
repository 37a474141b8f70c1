"""The paged cache, and attention over it in plain torch."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from papagan.devices import to_device
from papagan.engine.backend import Span
from papagan.engine.pages import PAGE, PageTable
from papagan.model.config import PapaganConfig
from papagan.model.rope import rotate, rotation


def cache_dtype(weights: torch.dtype) -> torch.dtype:
    """Keys and values are small, and large queries magnify a key's rounding: float16's digits beat bfloat16's range."""
    return torch.float32 if weights == torch.float32 else torch.float16


class Cache:
    """Keys and values as [layer, page, key heads then value heads, place in page, head_dim]."""

    def __init__(self, config: PapaganConfig, pages: PageTable, dtype: torch.dtype, device: torch.device) -> None:
        self.config, self.pages, self.device = config, pages, device
        shape = (config.layers, pages.total, 2 * config.n_kv_heads, PAGE, config.head_dim)
        self.values = torch.empty(shape, dtype=dtype, device=device)
        self.cos, self.sin = rotation(config, torch.arange(pages.context, device=device))

    def make_copies(self) -> None:
        for source, target in self.pages.copies:
            self.values[:, target] = self.values[:, source]
        self.pages.copies.clear()

    def cells(self, slot: int, start: int, end: int) -> NDArray[np.int64]:
        """[key and value heads, positions]: where each lies among the vectors of a layer."""
        positions, heads = np.arange(start, end), 2 * self.config.n_kv_heads
        pages = self.pages.table[slot, positions // PAGE].astype(np.int64)
        return (pages * heads + np.arange(heads)[:, None]) * PAGE + positions % PAGE


class TorchAttention:
    """One step's attention, span by span in float32, which also keeps cuDNN from planning anew for every length."""

    def __init__(self, cache: Cache, spans: Sequence[Span]) -> None:
        self._cache, self._spans = cache, spans
        device = cache.device
        positions = to_device(np.concatenate([np.arange(span.start, span.end) for span in spans]), device)
        self._turn = (cache.cos.index_select(0, positions), cache.sin.index_select(0, positions))
        written = np.concatenate([cache.cells(span.slot, span.start, span.end) for span in spans], axis=1)
        self._written = to_device(written.T.ravel(), device)
        self._seen = [to_device(cache.cells(span.slot, 0, span.end).ravel(), device) for span in spans]
        self._masks = [_causal_mask(span, device) for span in spans]

    def __call__(self, layer: int, qkv: Tensor) -> Tensor:
        config = self._cache.config
        turned = qkv[:, : config.heads + config.n_kv_heads]
        turned.copy_(rotate(turned, self._turn))
        vectors = self._cache.values[layer].view(-1, config.head_dim)
        vectors.index_put_((self._written,), qkv[:, config.heads :].flatten(0, 1).to(vectors.dtype))
        queries = qkv[:, : config.heads].split([len(span.tokens) for span in self._spans])
        outputs = []
        for span, q, seen, mask in zip(self._spans, queries, self._seen, self._masks, strict=True):
            # [key heads, query heads that share one, tokens, head_dim]
            q = q.transpose(0, 1).unflatten(0, (config.n_kv_heads, -1))
            both = vectors.index_select(0, seen).float().view(2, config.n_kv_heads, 1, span.end, -1)
            k, v = both.expand(-1, -1, q.shape[1], -1, -1)
            out = F.scaled_dot_product_attention(q, k, v, mask, is_causal=span.start == 0)
            outputs.append(out.permute(2, 0, 1, 3).flatten(1))
        return torch.cat(outputs)


def _causal_mask(span: Span, device: torch.device) -> Tensor | None:
    """None where `is_causal` does the same, or a lone token sees every key."""
    if span.start == 0 or len(span.tokens) == 1:
        return None
    return torch.ones(len(span.tokens), span.end, dtype=torch.bool, device=device).tril_(span.start)
