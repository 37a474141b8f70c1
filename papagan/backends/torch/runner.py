"""One step in plain torch operations: the CPU's and MPS's way, and the reference for the CUDA kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from papagan.backends.torch.attention import Cache, TorchAttention
from papagan.backends.torch.fused import FusedModel
from papagan.backends.torch.sampler import to_device
from papagan.engine.backend import Span


class Runner:
    def __init__(self, model: FusedModel, cache: Cache) -> None:
        self.model, self.cache = model, cache
        self.description = model.head.description

    def run(self, spans: Sequence[Span], rows: Sequence[int], tokens: Tensor | None = None) -> Tensor:
        """The logits of `rows`. `tokens`, on the device, replaces those of the spans."""
        if tokens is None:
            tokens = torch.tensor([token for span in spans for token in span.tokens], device=self.cache.device)
        return self.logits(wanted_rows(self.model.hidden(tokens, TorchAttention(self.cache, spans)), rows))

    def logits(self, hidden: Tensor) -> Tensor:
        return self.model.head(hidden) if len(hidden) else hidden.new_empty(0, self.model.config.vocab_size)


def wanted_rows(every: Tensor, rows: Sequence[int]) -> Tensor:
    if len(rows) == len(every):
        return every
    return every.index_select(0, to_device(torch.tensor(rows, dtype=torch.long), every.device))
