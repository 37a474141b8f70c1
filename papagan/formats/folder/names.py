"""Each family's tensor names and layouts in a model folder, to and from ours."""

import re
from collections.abc import Iterable, Iterator, Mapping

import torch
from torch import Tensor

from papagan.model.config import PapaganConfig

_LLAMA = {
    "embed": "model.embed_tokens",
    "blocks": "model.layers",
    "attn_norm": "input_layernorm",
    "attn.q": "self_attn.q_proj",
    "attn.k": "self_attn.k_proj",
    "attn.v": "self_attn.v_proj",
    "attn.o": "self_attn.o_proj",
    "attn.q_norm": "self_attn.q_norm",
    "attn.k_norm": "self_attn.k_norm",
    "mlp_norm": "post_attention_layernorm",
    "mlp.gate": "mlp.gate_proj",
    "mlp.up": "mlp.up_proj",
    "mlp.down": "mlp.down_proj",
    "norm": "model.norm",
    "head": "lm_head",
}
_NEOX = {
    "embed": "gpt_neox.embed_in",
    "blocks": "gpt_neox.layers",
    "attn_norm": "input_layernorm",
    "attn.q": "attention.query_key_value",
    "attn.k": "attention.query_key_value",
    "attn.v": "attention.query_key_value",
    "attn.o": "attention.dense",
    "mlp_norm": "post_attention_layernorm",
    "mlp.up": "mlp.dense_h_to_4h",
    "mlp.down": "mlp.dense_4h_to_h",
    "norm": "gpt_neox.final_layer_norm",
    "head": "embed_out",
}
# Masks and rotary tables that older files store beside the weights.
NOT_A_WEIGHT = re.compile(r"\.(attention\.bias|attention\.masked_bias|rotary_emb\.(inv_freq|cos_cached|sin_cached))$")


def part_of(name: str) -> str:
    """The block, or else the module, that holds our parameter `name`."""
    return ".".join(name.split(".")[: 2 if name.startswith("blocks.") else 1])


def listed(names: list[str]) -> str:
    """The first few, for a message."""
    return "; ".join(names[:5]) + (f"; and {len(names) - 5} more" if len(names) > 5 else "")


def stored_name(config: PapaganConfig, name: str) -> str:
    """The file's name for our parameter `name`. GPT-NeoX stores q, k and v under one."""
    table = _NEOX if config.family == "gpt_neox" else _LLAMA
    module, kind = name.rsplit(".", 1)
    if not module.startswith("blocks."):
        return f"{table[module]}.{kind}"
    _, layer, module = module.split(".", 2)
    return f"{table['blocks']}.{layer}.{table[module]}.{kind}"


def stored_layout(config: PapaganConfig, names: Iterable[str]) -> dict[str, list[str]]:
    """Each stored tensor with the parameters that it holds; `names` come in the model's own order."""
    layout: dict[str, list[str]] = {}
    for name in names:
        layout.setdefault(stored_name(config, name), []).append(name)
    return layout


def split_stored(config: PapaganConfig, stored: Tensor, parts: int) -> list[Tensor]:
    """Fused rows go head by head: q, k and v of head 0, then of head 1."""
    if parts == 1:
        return [stored]
    by_head = stored.unflatten(0, (config.heads, parts, config.head_dim))
    return [part.flatten(0, 1).contiguous() for part in by_head.unbind(1)]


def join_stored(config: PapaganConfig, parts: list[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    return torch.stack([part.unflatten(0, (config.heads, -1)) for part in parts], dim=1).flatten(0, 2)


def to_stored(config: PapaganConfig, weights: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    for stored, names in stored_layout(config, weights).items():
        in_qkv_order = sorted(names, key=lambda name: "qkv".find(name.split(".")[-2]))
        yield stored, join_stored(config, [weights[name] for name in in_qkv_order])
