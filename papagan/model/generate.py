"""Sampling straight from the model definition, for programs written against the model card."""

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from papagan.engine.sampler import sample
from papagan.errors import PapaganError
from papagan.model.transformer import causal_attention
from papagan.sampling import Sampling

if TYPE_CHECKING:
    from papagan.model.transformer import Papagan


class _GrowingCache(dict[int, tuple[Tensor, Tensor]]):
    """Attention for a prompt, then for one token at a time."""

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if layer not in self:
            self[layer] = k, v
            return causal_attention(layer, q, k, v)
        self[layer] = k, v = torch.cat([self[layer][0], k], dim=1), torch.cat([self[layer][1], v], dim=1)
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True).transpose(1, 2)


def generate(
    model: "Papagan", ids: Tensor, max_new_tokens: int, temperature: float, top_k: int | None, eos_id: int | None
) -> Tensor:
    if ids.ndim != 2 or not 0 < ids.shape[1] <= model.config.context:
        raise PapaganError(f"ids must be shaped [batch, 1 to {model.config.context} tokens], not {list(ids.shape)}.")
    settings = [Sampling(temperature=temperature, top_k=top_k or 0)] * len(ids)
    cache, read = _GrowingCache(), 0
    ended = torch.zeros(len(ids), dtype=torch.bool, device=ids.device)
    for length in range(ids.shape[1], min(ids.shape[1] + max_new_tokens, model.config.context)):
        hidden = model(ids[:, read:], torch.arange(read, length, device=ids.device), cache)
        tokens = sample(model.logits(hidden[:, -1]).float(), settings, torch.rand(len(ids)).tolist()).tokens
        if eos_id is not None:
            ended |= tokens == eos_id
            tokens = tokens.masked_fill(ended, eos_id)
        ids, read = torch.cat([ids, tokens[:, None]], dim=1), length
        if ended.all():
            break
    return ids
