"""Sampling straight from the model definition, for programs written against the model card."""

import torch
import torch.nn.functional as F
from torch import Tensor


class GrowingCache(dict[int, tuple[Tensor, Tensor]]):
    """Attention for a prompt, then for one token at a time."""

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        is_prompt = layer not in self
        if not is_prompt:
            keys, values = self[layer]
            k, v = torch.cat([keys, k], dim=1), torch.cat([values, v], dim=1)
        self[layer] = k, v
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, is_causal=is_prompt, enable_gqa=True).transpose(1, 2)


def draw(logits: Tensor, temperature: float, top_k: int | None) -> Tensor:
    """One token for each row."""
    if temperature <= 0:
        return logits.argmax(-1)
    vocab_size = logits.shape[-1]
    best, tokens = logits.float().topk(min(top_k, vocab_size) if top_k and top_k > 0 else vocab_size)
    choice = torch.multinomial(((best - best[:, :1]) / temperature).softmax(-1), 1)
    return tokens.gather(-1, choice)[:, 0]
