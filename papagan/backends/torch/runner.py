"""One step in plain torch operations: the CPU's and MPS's way, and the reference for the CUDA kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from papagan.backends.torch.attention import Cache, TorchAttention, first_rows
from papagan.backends.torch.fused import FusedModel
from papagan.engine.backend import Span
from papagan.engine.sampler import to_device


class Runner:
    def __init__(self, model: FusedModel, cache: Cache) -> None:
        self.model, self.cache = model, cache
        self.description = model.head.description

    def run(self, spans: Sequence[Span], tokens: Tensor | None = None) -> Tensor:
        if tokens is None:
            tokens = torch.tensor([token for span in spans for token in span.tokens], device=self.cache.device)
        return self.logits(wanted_rows(self.model.hidden(tokens, TorchAttention(self.cache, spans)), spans))

    def logits(self, hidden: Tensor) -> Tensor:
        return self.model.head(hidden) if len(hidden) else hidden.new_empty(0, self.model.config.vocab_size)


def wanted_rows(rows: Tensor, spans: Sequence[Span]) -> Tensor:
    """Of one row for each token, those whose logits the spans ask for."""
    if all(span.logits == len(span.tokens) for span in spans):
        return rows
    ends = [(first + len(span.tokens), span.logits) for span, first in first_rows(spans)]
    wanted = torch.tensor([row for end, count in ends for row in range(end - count, end)], dtype=torch.long)
    return rows.index_select(0, to_device(wanted, rows.device))
