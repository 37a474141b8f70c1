"""`config.json` as transformers writes it, to and from our config."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError
from papagan.files import read_json
from papagan.model.config import PapaganConfig, RopeScaling

ARCHITECTURES = {
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "gpt_neox": "GPTNeoXForCausalLM",
}
_SIZES = {
    "vocab_size": "vocab_size",
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "mlp_width": "intermediate_size",
    "context": "max_position_embeddings",
}
_GELUS = {"gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_fast": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
_GGUF_ROUTE = "Convert the model to GGUF with llama.cpp and serve that file."


def read_config(folder: Path) -> PapaganConfig:
    path = folder / "config.json"
    raw = read_json(path)
    try:
        return from_hf(raw)
    except KeyError as error:
        raise PapaganError(f"{path} lacks the field {error}.") from None
    except (PapaganError, TypeError, ValueError) as error:
        raise PapaganError(f"{path}: {error}") from None


def from_hf(raw: dict[str, Any]) -> PapaganConfig:
    """Absent fields take transformers' defaults. A feature that we would compute wrongly is refused by name."""
    family = raw["model_type"]
    if family not in ARCHITECTURES:
        raise PapaganError(f"model_type '{family}' is not one of {', '.join(ARCHITECTURES)}. {_GGUF_ROUTE}")
    for feature in ("quantization_config", "auto_map"):
        if raw.get(feature):
            raise PapaganError(f"'{feature}' is not implemented. {_GGUF_ROUTE}")
    rope = raw.get("rope_scaling") or raw.get("rope_parameters") or {}
    values = {ours: raw[theirs] for ours, theirs in _SIZES.items()}
    values |= _neox_fields(raw, rope) if family == "gpt_neox" else _llama_fields(raw, rope)
    tied = raw.get("tie_word_embeddings", False)
    return PapaganConfig(family=family, tied=tied, rope_scaling=_scaling(rope), **values)


def _scaling(rope: dict[str, Any]) -> RopeScaling | None:
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return None
    if kind != "llama3":
        raise PapaganError(f"RoPE scaling '{kind}' is not implemented. {_GGUF_ROUTE}")
    return RopeScaling(**{field.name: rope[field.name] for field in fields(RopeScaling)})


def _neox_fields(raw: dict[str, Any], rope: dict[str, Any]) -> dict[str, Any]:
    if (activation := raw.get("hidden_act", "gelu")) not in _GELUS:
        raise PapaganError(f"hidden_act '{activation}' is not implemented. {_GGUF_ROUTE}")
    return {
        "norm": "layer",
        "norm_eps": raw.get("layer_norm_eps", 1e-5),
        "mlp": _GELUS[activation],
        "qkv_bias": raw.get("attention_bias", True),
        "out_bias": raw.get("attention_bias", True),
        "mlp_bias": True,
        "parallel_residual": raw.get("use_parallel_residual", True),
        "rotary_fraction": rope.get("partial_rotary_factor", raw.get("rotary_pct", 0.25)),
        "rope_base": float(rope.get("rope_theta", raw.get("rotary_emb_base", 10_000))),
    }


def _llama_fields(raw: dict[str, Any], rope: dict[str, Any]) -> dict[str, Any]:
    family = raw["model_type"]
    if (activation := raw.get("hidden_act", "silu")) not in ("silu", "swish"):
        raise PapaganError(f"hidden_act '{activation}' is not implemented. {_GGUF_ROUTE}")
    if raw.get("rope_interleaved"):
        raise PapaganError(f"'rope_interleaved' is not implemented. {_GGUF_ROUTE}")
    if rope.get("partial_rotary_factor", raw.get("partial_rotary_factor")) not in (None, 1):
        raise PapaganError(f"'partial_rotary_factor' is not implemented for {family}. {_GGUF_ROUTE}")
    # Inside its window, sliding attention is plain attention: so the window becomes the context.
    windowed = family == "mistral" or raw.get("use_sliding_window")
    window = raw.get("sliding_window", 4096) if windowed else None
    if raw.get("sliding_window") and family == "llama":
        raise PapaganError(f"'sliding_window' is not implemented for llama. {_GGUF_ROUTE}")
    biased = family in ("llama", "qwen3") and raw.get("attention_bias", False)
    return {
        "context": min(raw["max_position_embeddings"], window or raw["max_position_embeddings"]),
        "kv_heads": raw.get("num_key_value_heads"),
        "head_width": raw.get("head_dim", 128 if family == "qwen3" else None),
        "norm_eps": raw.get("rms_norm_eps", 1e-6),
        "qk_norm": family == "qwen3",
        "qkv_bias": biased or family == "qwen2",
        "out_bias": biased,
        "mlp_bias": family == "llama" and raw.get("mlp_bias", False),
        "rope_base": float(rope.get("rope_theta", raw.get("rope_theta", 10_000))),
    }


def to_hf(config: PapaganConfig) -> dict[str, Any]:
    """In the spelling of transformers 4, which version 5, vLLM and llama.cpp's converter all read."""
    raw: dict[str, Any] = {"architectures": [ARCHITECTURES[config.family]], "model_type": config.family}
    raw |= {theirs: getattr(config, ours) for ours, theirs in _SIZES.items()}
    raw |= {"tie_word_embeddings": config.tied, "attention_bias": config.out_bias}
    if config.rope_scaling:
        raw["rope_scaling"] = {"rope_type": "llama3", **asdict(config.rope_scaling)}
    if config.family == "gpt_neox":
        raw |= {
            "hidden_act": "gelu" if config.mlp == "gelu" else "gelu_new",
            "layer_norm_eps": config.norm_eps,
            "use_parallel_residual": config.parallel_residual,
            "rotary_pct": config.rotary_fraction,
            "rotary_emb_base": config.rope_base,
        }
    else:
        raw |= {
            "hidden_act": "silu",
            "num_key_value_heads": config.n_kv_heads,
            "head_dim": config.head_dim,
            "rms_norm_eps": config.norm_eps,
            "mlp_bias": config.mlp_bias,
            "rope_theta": config.rope_base,
            "sliding_window": None,
        }
    again = from_hf(raw)
    if lost := [f.name for f in fields(config) if getattr(again, f.name) != getattr(config, f.name)]:
        raise PapaganError(f"A {config.family} model folder cannot record this model's {', '.join(lost)}.")
    return raw
