"""Turns a model to int8, after watching what its projections multiply on a short text."""

from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from torch import Tensor

from papagan.backends.torch.attention import Cache, TorchAttention
from papagan.backends.torch.fused import FusedModel
from papagan.backends.torch.int8 import Inputs, Int8Projection
from papagan.backends.torch.projection import Projection
from papagan.engine.backend import Span
from papagan.engine.pages import PageTable, pages_for
from papagan.machine import return_freed_memory
from papagan.tokenizer import Tokenizer

# Model-written. The large channels are much the same for any text, so a little of each language is enough.
_TEXTS = (
    "The harbour was quiet when the first ferry left at 6:40. Why had nobody told the captain about the fog? She "
    "checked her charts, called the coast guard, and decided to wait.\n\nResearchers say that such mornings are "
    "becoming less common, although the reasons are not yet well understood.",
    "\nSabah erkenden kalkıp pazara gittik; üç kilo elma ve biraz peynir aldık. Belediye, yeni köprünün gelecek yıl "
    "açılacağını duyurdu. Sen bu konuda ne düşünüyorsun? Bence şehrin en önemli sorunu hâlâ ulaşım.",
    '\n{"id": 27, "tags": ["a", "b"]}\ndef area(r): return 3.14 * r ** 2\n오늘은 날씨가 좋아서 친구와 공원에 갔다.',
)
_TOKENS_EACH = 64


class Watched(Projection):
    """Computes in float32, and keeps what it saw."""

    usual: Inputs

    def multiply(self, x: Tensor) -> Tensor:
        mean = x[1:].mean(0)  # the first token's activations are unlike any other's
        self.usual = Inputs(mean, (x - mean).square().mean(0).sqrt())
        y = torch.cat([F.linear(x, rows.float()) for rows in self.weight.split(1024)], dim=1)
        return y if self.bias is None else y.add_(self.bias)


def to_int8(model: FusedModel, tokenizer: Tokenizer, kind: type[Int8Projection]) -> FusedModel:
    """`model` is made of `Watched` projections, and gives up its weights."""
    first, *others = _TEXTS
    parts = [tokenizer.encode_prompt(first), *map(tokenizer.encode, others)]
    ids = [token for part in parts for token in part[:_TOKENS_EACH] if token < model.config.vocab_size]
    pages = PageTable(1, pages_for(len(ids)), len(ids))
    pages.reserve(0, 0, len(ids))
    attention = TorchAttention(Cache(model.config, pages, torch.float32, torch.device("cpu")), [Span(0, 0, ids)])
    model.head(model.hidden(torch.tensor(ids), attention))

    @torch.inference_mode()
    def convert(watched: Projection) -> Projection:
        assert isinstance(watched, Watched)
        converted = kind(watched, watched.usual)
        del watched.weight
        return_freed_memory()
        return converted

    with ThreadPoolExecutor(min(2, torch.get_num_threads())) as pool:  # packing uses one core
        return model.with_projections(convert, pool.map)
