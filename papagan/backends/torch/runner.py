"""The blocks of one step in plain torch: the reference for the CUDA kernels, and the way of every other device."""

from collections.abc import Sequence

from torch import Tensor

from papagan.backends.torch.attention import Cache, TorchAttention
from papagan.backends.torch.fused import FusedModel
from papagan.engine.backend import Span


class Runner:
    description = "plain torch"

    def __init__(self, model: FusedModel, cache: Cache) -> None:
        self.model, self.cache = model, cache

    def hidden(self, spans: Sequence[Span], tokens: Tensor, adapters: Tensor | None = None) -> Tensor:
        """A row for each token, good until the next step. `adapters` is None if all are the base model's."""
        return self.model.hidden(tokens, TorchAttention(self.cache, spans), adapters)
