"""From a text's hidden states to its vector or its score: pooling, then dense layers and normalising."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from papagan.errors import PapaganError
from papagan.files import explaining, read_json
from papagan.formats.encoder.arrays import read_classifier
from papagan.formats.encoder.config import EncoderSettings, read_modules
from papagan.formats.folder.arrays import ArrayFile
from papagan.formats.folder.names import WEIGHTS
from papagan.model.encoder_config import EncoderConfig

Layer = Callable[[np.ndarray], np.ndarray]

# In the order in which several are joined, each with the flag that older files set for it.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_ACTIVATIONS: dict[str, Layer] = {
    "Identity": lambda x: x,
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
}


@dataclass
class Head:
    modes: list[str]
    pools_prompt: bool = True
    layers: list[Layer] = field(default_factory=list)

    def __call__(self, states: np.ndarray, prompt_tokens: int = 0) -> np.ndarray:
        """`states` is one text's, shaped [tokens, width]."""
        first = 0 if self.pools_prompt else min(prompt_tokens, len(states) - 1)
        vector = np.concatenate([_pool(mode, states, first) for mode in self.modes])
        for layer in self.layers:
            vector = layer(vector)
        return vector

    @property
    def normalises(self) -> bool:
        return self.layers[-1:] == [normalise]


def normalise(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _pool(mode: str, states: np.ndarray, first: int) -> np.ndarray:
    pooled = states[first:]
    match mode:
        case "cls":
            return pooled[0]
        case "lasttoken":
            return pooled[-1]
        case "max":
            return pooled.max(0)
        case "weightedmean":
            return np.average(pooled, 0, np.arange(first + 1, len(states) + 1, dtype=np.float32))
        case "mean_sqrt_len_tokens":
            return pooled.sum(0) / len(pooled) ** 0.5
    return pooled.mean(0)


def read_head(folder: Path, config: EncoderConfig, settings: EncoderSettings) -> Head:
    """A plain BERT folder gets mean pooling, as in sentence-transformers."""
    if settings.kind == "reranker":
        hidden, hidden_bias, score, score_bias = read_classifier(folder, config)
        with explaining(folder):
            last = partial(_dense, score, score_bias, _activation(settings.score_activation))
        return Head(["cls"], layers=[partial(_dense, hidden, hidden_bias, np.tanh), last])
    head = Head(["mean"])
    for kind, place in read_modules(folder):
        with explaining(folder / place):
            if kind == "Pooling":
                head = _read_pooling(folder / place)
            else:
                head.layers.append(_read_dense(folder / place) if kind == "Dense" else normalise)
            head(np.ones((1, config.width), np.float32))  # a layer of the wrong size fails here, by name
    return head


def _read_pooling(folder: Path) -> Head:
    raw = read_json(folder / "config.json")
    modes = raw.get("pooling_mode") or [mode for mode, flag in _POOLING_FLAGS.items() if raw.get(flag)] or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    if not set(modes) <= _POOLING_FLAGS.keys():
        raise PapaganError(f"pooling_mode is among {', '.join(_POOLING_FLAGS)}, not {modes}.")
    return Head(modes, pools_prompt=raw.get("include_prompt", True))


def _read_dense(folder: Path) -> Layer:
    raw = read_json(folder / "config.json")
    if raw.get("use_residual") or raw.get("module_input_name", "sentence_embedding") != "sentence_embedding":
        raise PapaganError("A Dense module with a residual, or on anything but the pooled vector, is not implemented.")
    if not (folder / WEIGHTS).is_file():
        raise PapaganError(f"{WEIGHTS} is missing: the weights must be in safetensors files.")
    with ArrayFile(folder / WEIGHTS) as file:
        weight = file.read("linear.weight").astype(np.float32)
        bias = file.read("linear.bias").astype(np.float32) if raw.get("bias", True) else np.float32(0)
    return partial(_dense, weight, bias, _activation(raw.get("activation_function", "Tanh")))


def _dense(weight: np.ndarray, bias: np.ndarray | np.float32, activation: Layer, vector: np.ndarray) -> np.ndarray:
    return activation(np.einsum("oi,i->o", weight, vector) + bias)  # not BLAS, whose threads would fight the back end's


def _activation(torch_class: str) -> Layer:
    name = torch_class.rpartition(".")[2]
    if name not in _ACTIVATIONS:
        raise PapaganError(f"The activation {torch_class} is not one of {', '.join(_ACTIVATIONS)}.")
    return _ACTIVATIONS[name]
