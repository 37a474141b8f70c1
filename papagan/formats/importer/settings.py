"""A model's config from its tensors' shapes and its settings, in the usual home-made spellings."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from papagan.errors import PapaganError
from papagan.formats.folder.config import from_hf
from papagan.formats.importer.detect import LLAMA_LIKE
from papagan.formats.importer.overrides import HINT
from papagan.formats.importer.stored import StoredTensor
from papagan.model.config import Family, PapaganConfig

_SPELLINGS = {
    "layers": r"(n|num)_(hidden_)?(layers?|blocks)|layers|depth",
    "width": r"d_model|dim|n_embd|hidden_size|(model|embed|embedding)_dim",
    "heads": r"(n|num)_(attention_)?heads?|heads",
    "context": r"max_(seq|sequence|context)_len(gth)?|max_position_embeddings|block_size|n_ctx|n_positions"
    r"|(context|ctx)(_len|_length|_size|_window)?",
    "training_context": r"seq(uence)?_len(gth)?",
    "rope_base": r"(rope|rotary|rotary_emb|rope_parameters)[._](rope_)?(theta|base)|theta",
    "norm_eps": r"(rms_?|rms_norm_|layer_?norm_|norm_)?eps(ilon)?",
    "tied": r"tied?(_word)?(_embeddings?|_weights)?|weight_tying",
    "lora_alpha": r"lora(_config)?[._](lora_)?alpha",
}
# Settings that would change the arithmetic, each with the values under which they do not.
_ONLY = {
    r"(hidden_|mlp_|ffn_)?act(ivation)?(_fn|_function)?": ("silu", "swish", "swiglu"),
    r"norm(_type|alization)?": ("rms", "rmsnorm", "rms_norm"),
    r"rope_scaling(\.(rope_)?type)?|rope_parameters\.rope_type": (None, "default"),
    r"sliding_window|\w*softcap\w*|(use_)?alibi|(use_)?parallel_residual|use_rslora|use_dora": (None, False, 0),
    r"rotary_pct|partial_rotary_factor|rope_fraction|\w*(embedding|residual|logits?)_(multiplier|scal\w+)": (None, 1),
}
_SECTIONS = ("config", "cfg", "model", "model_config", "model_args", "args", "hparams", "architecture")
_IGNORE = f'If that setting is wrong or means something else, list it under "ignore" {HINT}.'
_PUBLISHED = PapaganConfig()


class Settings:
    """Several dicts as one. Where they differ, the earlier one counts."""

    def __init__(self, *sources: Mapping[str, Any], ignore: Iterable[str] = ()) -> None:
        ignored = {str(key).lower() for key in ignore}
        self._entries = [entry for source in sources for entry in _flatten(source) if entry[0] not in ignored]

    def get(self, name: str) -> Any:
        found = ((k, v) for k, v in self._entries if v is not None and re.fullmatch(_SPELLINGS[name], k))
        key, value = next(found, (name, None))
        if not isinstance(value, int | float | None):
            raise PapaganError(f"The model's {key} should be a number, not {value!r}. {_IGNORE}")
        return value

    def refuse_other_arithmetic(self) -> None:
        for key, value in self._entries:
            for pattern, plain in _ONLY.items():
                word = re.sub(r"\W.*", "", value.lower()) if isinstance(value, str) else value  # "RMSNorm (pre-norm)"
                if re.fullmatch(pattern, key) and word not in plain:
                    raise PapaganError(f"The model's {key} is {value!r}, which is not implemented. {_IGNORE}")


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if not isinstance(value, Mapping):
            yield prefix + str(key).lower(), value
        elif not prefix:
            yield from _flatten(value, "" if key in _SECTIONS else f"{key}.".lower())


def standard_config(raw: dict[str, Any]) -> PapaganConfig | None:
    """The config, if it is written as transformers writes it."""
    if raw.get("model_type") not in LLAMA_LIKE:
        return None
    try:
        return from_hf(raw)
    except KeyError:
        return None


def infer_config(
    tensors: dict[str, StoredTensor], settings: Settings, given: dict[str, Any], notes: list[str]
) -> PapaganConfig:
    """Shapes decide what they can, then the map (`given`), the settings, and last the Papağan card."""
    settings.refuse_other_arithmetic()
    vocab_size, width = _matrix(tensors, "embed")
    layers = 1 + max((int(name.split(".")[1]) for name in tensors if name.startswith("blocks.")), default=0)
    for name, found in (("layers", layers), ("width", width)):
        if settings.get(name) not in (None, found):
            raise PapaganError(
                f"The config says {name} = {settings.get(name)}, but the weights have {found}. {_IGNORE}"
            )
    values = {name: settings.get(name) for name in ("heads", "context", "rope_base", "norm_eps")}
    values["context"] = values["context"] or settings.get("training_context")
    values |= {name: value for name, value in given.items() if name in values}
    if values["heads"] is None and (layers, width) != (_PUBLISHED.layers, _PUBLISHED.width):
        raise PapaganError(f'No config.json gives the number of heads. Write {{"config": {{"heads": N}}}} {HINT}.')
    assumed = {name: getattr(_PUBLISHED, name) for name, value in values.items() if value is None}
    if assumed:
        notes.append(f"Not recorded, so taken from Papağan 1.3B: {', '.join(f'{k} {v}' for k, v in assumed.items())}.")
    values |= assumed
    _, attention_width = _matrix(tensors, "blocks.0.attn.o")
    if values["heads"] < 1 or attention_width % values["heads"]:
        raise PapaganError(f"{attention_width} values do not split into {values['heads']} heads. Set heads {HINT}.")
    head_width = attention_width // values["heads"]
    fused = tensors.get("blocks.0.attn.qkv.weight")
    kv_width = (fused.shape[0] - attention_width) // 2 if fused else _matrix(tensors, "blocks.0.attn.k")[0]
    down = next((role for role in ("down", "2") if f"blocks.0.mlp.{role}.weight" in tensors), "down")
    rows, columns = _matrix(tensors, f"blocks.0.mlp.{down}")
    config = PapaganConfig(
        vocab_size=vocab_size,
        layers=layers,
        width=width,
        mlp_width=columns if rows == width else rows,
        head_width=head_width,
        kv_heads=kv_width // head_width,
        **values,
    )
    return _with_extras(config, tensors)


def _with_extras(config: PapaganConfig, tensors: dict[str, StoredTensor]) -> PapaganConfig:
    def has(pattern: str) -> bool:
        return any(re.fullmatch(rf"blocks\.0\.{pattern}", name) for name in tensors)

    qk_norm, qkv_bias, out_bias = has(r"attn\.q_norm\.weight"), has(r"attn\.q(kv)?\.bias"), has(r"attn\.o\.bias")
    family: Family = "qwen3" if qk_norm else "qwen2" if qkv_bias and not out_bias else "llama"
    mlp_bias = has(r"mlp\.\w+\.bias")
    return replace(config, family=family, qk_norm=qk_norm, qkv_bias=qkv_bias, out_bias=out_bias, mlp_bias=mlp_bias)


def _matrix(tensors: dict[str, StoredTensor], module: str) -> tuple[int, int]:
    tensor = tensors.get(f"{module}.weight")
    if tensor is None or len(tensor.shape) != 2:
        raise PapaganError(f'No matrix reads as {module}.weight. If one has another name, add it to "tensors" {HINT}.')
    return tensor.shape[0], tensor.shape[1]
