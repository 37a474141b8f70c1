"""`config.json` as transformers writes it, to and from our config."""

import math
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError
from papagan.files import explaining, read_json
from papagan.model.config import LinearScaling, Llama3Scaling, PapaganConfig, RopeScaling, YarnScaling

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
_DEFAULT_CONTEXT = {"llama": 2048, "mistral": 131_072, "qwen2": 32_768, "qwen3": 32_768, "gpt_neox": 2048}
_NUMBERS = {*_SIZES.values(), "rms_norm_eps", "layer_norm_eps", "rope_theta", "rotary_emb_base", "rotary_pct"}
_ROPE_TYPES = {LinearScaling: "linear", YarnScaling: "yarn", Llama3Scaling: "llama3"}
GELUS = {"gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_fast": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
_GGUF_ROUTE = "Convert the model to GGUF with llama.cpp and serve that file."


def read_config(folder: Path) -> PapaganConfig:
    path = folder / "config.json"
    raw = read_json(path)
    with explaining(path):
        return from_hf(raw)


def from_hf(raw: dict[str, Any]) -> PapaganConfig:
    """Absent fields take transformers' defaults. A feature that we would compute wrongly is refused by name."""
    family = raw["model_type"]
    if family not in ARCHITECTURES:
        raise PapaganError(f"model_type '{family}' is not one of {', '.join(ARCHITECTURES)}. {_GGUF_ROUTE}")
    if raw.get("quantization_config"):
        raise PapaganError(f"'quantization_config' is not implemented. {_GGUF_ROUTE}")
    # transformers too passes over an `auto_map` that only repeats one of its own classes.
    own_class = (raw.get("auto_map") or {}).get("AutoModelForCausalLM", ARCHITECTURES[family]).rpartition(".")[2]
    if ARCHITECTURES[family] not in (own_class, *(raw.get("architectures") or [])):
        raise PapaganError(f"'auto_map' names the model's own code ({own_class}), which is not run. {_GGUF_ROUTE}")
    raw = {"max_position_embeddings": _DEFAULT_CONTEXT[family]} | raw
    rope = raw.get("rope_scaling") or raw.get("rope_parameters") or {}
    numbers = {key: value for key, value in (raw | rope).items() if key in _NUMBERS}
    numbers |= {key: value for key, value in rope.items() if key.endswith("factor") and value is not None}
    for key, value in numbers.items():
        if not (isinstance(value, int | float) and 0 < value < math.inf):
            raise PapaganError(f"{key} must be a positive number, not {value!r}.")
    values = {ours: raw[theirs] for ours, theirs in _SIZES.items()}
    values |= _neox_fields(raw, rope) if family == "gpt_neox" else _llama_fields(raw, rope)
    tied = bool(raw.get("tie_word_embeddings"))
    return PapaganConfig(family=family, tied=tied, rope_scaling=_scaling(raw, rope), **values)


def _scaling(raw: dict[str, Any], rope: dict[str, Any]) -> RopeScaling | None:
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind in ("default", "dynamic"):  # dynamic scaling only starts beyond the context
        return None
    if kind not in _ROPE_TYPES.values():
        raise PapaganError(f"RoPE scaling '{kind}' is not implemented. {_GGUF_ROUTE}")
    context = raw["max_position_embeddings"]
    original = raw.get("original_max_position_embeddings") or rope.get("original_max_position_embeddings") or context
    factor = context / original if kind == "yarn" and rope["factor"] is None else rope["factor"]
    if kind == "linear":
        return LinearScaling(factor)
    if kind == "llama3":
        return Llama3Scaling(factor, rope["low_freq_factor"], rope["high_freq_factor"], original)
    sharpening = rope.get("attention_factor")
    if sharpening is None and rope.get("mscale") and rope.get("mscale_all_dim"):
        sharpening = yarn_attention_factor(factor, rope["mscale"]) / yarn_attention_factor(
            factor, rope["mscale_all_dim"]
        )
    elif sharpening is None:
        sharpening = yarn_attention_factor(factor)
    betas = rope.get("beta_fast") or 32, rope.get("beta_slow") or 1
    return YarnScaling(factor, original, sharpening, *betas, truncate=rope.get("truncate", True))


def yarn_attention_factor(factor: float, slope: float = 1.0) -> float:
    """The value that YaRN's paper recommends."""
    return 1 + 0.1 * slope * math.log(max(factor, 1))


def _neox_fields(raw: dict[str, Any], rope: dict[str, Any]) -> dict[str, Any]:
    activation = raw.get("hidden_act", "gelu")
    if activation not in GELUS:
        raise PapaganError(f"hidden_act '{activation}' is not implemented. {_GGUF_ROUTE}")
    return {
        "norm": "layer",
        "norm_eps": raw.get("layer_norm_eps", 1e-5),
        "mlp": GELUS[activation],
        "qkv_bias": raw.get("attention_bias", True),
        "out_bias": raw.get("attention_bias", True),
        "mlp_bias": True,
        "parallel_residual": raw.get("use_parallel_residual", True),
        "rotary_fraction": rope.get("partial_rotary_factor", raw.get("rotary_pct", 0.25)),
        "rope_base": float(rope.get("rope_theta", raw.get("rotary_emb_base", 10_000))),
    }


def _llama_fields(raw: dict[str, Any], rope: dict[str, Any]) -> dict[str, Any]:
    family = raw["model_type"]
    activation = raw.get("hidden_act", "silu")
    if activation not in ("silu", "swish"):
        raise PapaganError(f"hidden_act '{activation}' is not implemented. {_GGUF_ROUTE}")
    if raw.get("rope_interleaved"):
        raise PapaganError(f"'rope_interleaved' is not implemented. {_GGUF_ROUTE}")
    if rope.get("partial_rotary_factor", raw.get("partial_rotary_factor")) not in (None, 1):
        raise PapaganError(f"'partial_rotary_factor' is not implemented for {family}. {_GGUF_ROUTE}")
    biased = family in ("llama", "qwen3") and raw.get("attention_bias", False)
    return {
        # Inside its window, sliding attention is plain attention: so the window becomes the context.
        "context": min(raw["max_position_embeddings"], _window(raw) or math.inf),
        "kv_heads": raw.get("num_key_value_heads"),
        "head_width": raw.get("head_dim", 128 if family == "qwen3" else None),
        "norm_eps": raw.get("rms_norm_eps", 1e-6),
        "qk_norm": family == "qwen3",
        "qkv_bias": biased or family == "qwen2",
        "out_bias": biased,
        "mlp_bias": family == "llama" and raw.get("mlp_bias", False),
        "rope_base": float(rope.get("rope_theta", raw.get("rope_theta", 10_000))),
    }


def _window(raw: dict[str, Any]) -> int | None:
    """The sliding window, if a layer uses it. Llama's layers never do, whatever the config says."""
    if raw["model_type"] in ("qwen2", "qwen3") and raw.get("use_sliding_window"):
        kinds = raw.get("layer_types")
        used = "sliding_attention" in kinds if kinds else raw.get("max_window_layers", 28) < raw["num_hidden_layers"]
    else:
        used = raw["model_type"] == "mistral"
    return raw.get("sliding_window", 4096) if used else None


def config_to_write(config: PapaganConfig, dtype: str, origin: Path | None) -> dict[str, Any]:
    """If the model descends from the folder `origin`, that folder's config with every field that we do not use."""
    raw = to_hf(config)
    if origin is not None:
        with suppress(PapaganError), explaining(origin):  # it has no config, or a foreign one
            original = read_json(origin / "config.json")
            original |= {name: raw[name] for name in ("architectures", "vocab_size", "tie_word_embeddings")}
            if from_hf(original).context != config.context:
                original["max_position_embeddings"] = config.context
            if from_hf(original) == config:
                original.pop("auto_map", None)  # the code that it names is not copied
                raw = original
    return raw | {name: dtype for name in ("torch_dtype", "dtype") if name == "torch_dtype" or name in raw}


def to_hf(config: PapaganConfig) -> dict[str, Any]:
    """In the spelling of transformers 4, which version 5, vLLM and llama.cpp's converter all read."""
    raw: dict[str, Any] = {"architectures": [ARCHITECTURES[config.family]], "model_type": config.family}
    raw |= {theirs: getattr(config, ours) for ours, theirs in _SIZES.items()}
    raw |= {"tie_word_embeddings": config.tied, "attention_bias": config.out_bias}
    if config.rope_scaling:
        raw["rope_scaling"] = {"rope_type": _ROPE_TYPES[type(config.rope_scaling)], **asdict(config.rope_scaling)}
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
    lost = [f.name for f in fields(config) if getattr(again, f.name) != getattr(config, f.name)]
    if lost:
        raise PapaganError(f"A {config.family} model folder cannot record this model's {', '.join(lost)}.")
    return raw
