"""An encoder's `config.json`, and the settings that sentence-transformers keeps beside it."""

import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from papagan.errors import PapaganError
from papagan.files import explaining, optional_json, read_json, read_text
from papagan.formats.folder.config import ARCHITECTURES, GELUS
from papagan.model.encoder_config import EncoderConfig

FAMILIES = ("bert", "xlm-roberta")
MODULES = "modules.json"
SETTING_FILES = ("sentence_bert_config.json", "config_sentence_transformers.json")
MODULE_FILES = {"Pooling": ("config.json",), "Dense": ("config.json", "model.safetensors"), "Normalize": ()}
_ACTIVATIONS: dict[str, Any] = GELUS | {"relu": "relu"}
_ONLY = {"position_embedding_type": "absolute", "is_decoder": False, "quantization_config": None}


@dataclass(frozen=True)
class EncoderSettings:
    kind: Literal["embedding", "reranker"]
    max_tokens: int
    lower_case: bool
    prompts: dict[str, str]
    default_prompt: str
    dimensions: int | None  # to which vectors are cut unless the caller says
    cosine: bool  # vectors are compared by their angle alone
    score_activation: str  # a reranker's, as the name of a torch class


def is_encoder(path: Path) -> bool:
    """Also true of a sentence-transformers model whose architecture we lack, so that it is refused as one."""
    family = optional_json(path / "config.json").get("model_type")
    return family in FAMILIES or ((path / MODULES).exists() and family not in ARCHITECTURES)


def read_encoder_config(folder: Path) -> EncoderConfig:
    raw = read_json(folder / "config.json")
    with explaining(folder / "config.json"):
        if raw["model_type"] not in FAMILIES:
            raise PapaganError(f"model_type '{raw['model_type']}' is not one of the encoders {', '.join(FAMILIES)}.")
        for key, usual in _ONLY.items():
            if raw.get(key) not in (None, usual):
                raise PapaganError(f"{key} {raw[key]!r} is not implemented.")
        activation = raw.get("hidden_act", "gelu")
        if activation not in _ACTIVATIONS:
            raise PapaganError(f"hidden_act '{activation}' is not implemented.")
        if _is_classifier(raw):
            labels = len(raw["id2label"]) if raw.get("id2label") else raw.get("num_labels", 2)
            if labels != 1:
                raise PapaganError(f"This is a classifier with {labels} labels. A reranker gives one score.")
        return EncoderConfig(
            vocab_size=raw["vocab_size"],
            layers=raw["num_hidden_layers"],
            width=raw["hidden_size"],
            heads=raw["num_attention_heads"],
            mlp_width=raw["intermediate_size"],
            positions=raw.get("max_position_embeddings", 512),
            token_types=raw.get("type_vocab_size", 2),
            first_position=0 if raw["model_type"] == "bert" else raw.get("pad_token_id", 1) + 1,
            norm_eps=raw.get("layer_norm_eps", 1e-12),
            mlp=_ACTIVATIONS[activation],
        )


def _is_classifier(raw: dict[str, Any]) -> bool:
    return any(name.endswith("ForSequenceClassification") for name in raw.get("architectures") or [])


def read_settings(folder: Path, config: EncoderConfig) -> EncoderSettings:
    raw, tokenizer, transformer, model = (
        optional_json(folder / name) for name in ("config.json", "tokenizer_config.json", *SETTING_FILES)
    )
    with explaining(folder):
        room = config.positions - config.first_position
        prompts = {name: text for name, text in (model.get("prompts") or {}).items() if text is not None}
        default = model.get("default_prompt_name")
        activations = (  # each release of sentence-transformers has moved it
            model.get("activation_fn"),
            (raw.get("sentence_transformers") or {}).get("activation_fn"),
            raw.get("sbert_ce_default_activation_function"),
        )
        return EncoderSettings(
            kind="reranker" if _is_classifier(raw) and not read_modules(folder) else "embedding",
            max_tokens=int(min(room, transformer.get("max_seq_length") or tokenizer.get("model_max_length") or room)),
            lower_case=bool(transformer.get("do_lower_case")),
            prompts=prompts,
            default_prompt=prompts[default] if default else "",
            dimensions=model.get("truncate_dim"),
            cosine=model.get("similarity_fn_name") in (None, "cosine"),
            score_activation=next(filter(None, activations), "Sigmoid"),
        )


def read_modules(folder: Path) -> list[tuple[str, str]]:
    """The kind and the subfolder of each module that follows the transformer."""
    path = folder / MODULES
    if not path.exists():
        return []
    with explaining(path):
        first, *modules = [(each["type"].rpartition(".")[2], each["path"]) for each in json.loads(read_text(path))]
        if first != ("Transformer", ""):
            raise PapaganError("The first module must be a Transformer whose files lie in the folder itself.")
        for number, (kind, place) in enumerate(modules):
            if kind not in MODULE_FILES or (kind == "Pooling") != (number == 0):
                raise PapaganError(f"A {kind} module is not implemented there. Pooling, then Dense or Normalize, are.")
            if PurePosixPath(place).is_absolute() or ".." in PurePosixPath(place).parts:
                raise PapaganError(f"The module at {place} lies outside the folder.")
    return modules
