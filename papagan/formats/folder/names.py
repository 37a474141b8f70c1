"""The names of a model folder's weight files, and each family's tensor names and layouts, to and from ours."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from papagan.errors import PapaganError
from papagan.files import read_json
from papagan.model.config import PapaganConfig

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
NOTES = "import.json"  # what the importer inferred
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


def shard_names(index: Path) -> list[str]:
    places = read_json(index).get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(name, str) for name in places.values()):
        raise PapaganError(f"{index} should list each tensor's file under weight_map.")
    return sorted(set(places.values()))


def weight_names(folder: Path) -> list[str]:
    """The files that hold a model folder's weights."""
    return shard_names(folder / INDEX) if (folder / INDEX).exists() and not (folder / WEIGHTS).exists() else [WEIGHTS]


def part_of(name: str) -> str:
    """The block, or else the module, that holds our parameter `name`."""
    return ".".join(name.split(".")[: 2 if name.startswith("blocks.") else 1])


def listed(names: list[str]) -> str:
    """The first few, for a message."""
    return "; ".join(names[:5]) + (f"; and {len(names) - 5} more" if len(names) > 5 else "")


def stored_name(config: PapaganConfig, name: str) -> str:
    """The file's name for our parameter `name`. GPT-NeoX stores q, k and v under one."""
    table = _NEOX if config.family == "gpt_neox" else _LLAMA
    return translate(name, table, table["blocks"])


def translate(name: str, modules: Mapping[str, str], blocks: str) -> str:
    """Our parameter `name` in a format that has these names for our modules, and calls the list of layers `blocks`."""
    module, kind = name.rsplit(".", 1)
    if not module.startswith("blocks."):
        return f"{modules[module]}.{kind}"
    _, layer, module = module.split(".", 2)
    return f"{blocks}.{layer}.{modules[module]}.{kind}"


def stored_layout(config: PapaganConfig, names: Iterable[str]) -> dict[str, list[str]]:
    """Each stored tensor with the parameters that it holds; `names` come in the model's own order."""
    layout: dict[str, list[str]] = {}
    for name in names:
        layout.setdefault(stored_name(config, name), []).append(name)
    return layout


def stored_shape(shapes: Mapping[str, tuple[int, ...]], names: list[str]) -> tuple[int, ...]:
    """Of the stored tensor that holds the parameters `names`."""
    return sum(shapes[name][0] for name in names), *shapes[names[0]][1:]
