"""An encoder's weights under our names."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from papagan.formats.folder.arrays import check_shapes, open_weights
from papagan.formats.folder.names import translate
from papagan.model.encoder_config import EncoderConfig, encoder_shapes

_NAMES = {
    "embed": "embeddings.word_embeddings",
    "position": "embeddings.position_embeddings",
    "token_type": "embeddings.token_type_embeddings",
    "embed_norm": "embeddings.LayerNorm",
    "attn.q": "attention.self.query",
    "attn.k": "attention.self.key",
    "attn.v": "attention.self.value",
    "attn.o": "attention.output.dense",
    "attn_norm": "attention.output.LayerNorm",
    "mlp.up": "intermediate.dense",
    "mlp.down": "output.dense",
    "mlp_norm": "output.LayerNorm",
}
_OUTSIDE_THE_ENCODER = re.compile(r"(pooler|cls|lm_head|classifier)\.|embeddings\.(position|token_type)_ids$")


def read_encoder_arrays(folder: Path, config: EncoderConfig) -> Iterator[tuple[str, np.ndarray]]:
    """Every parameter in the model's order and its stored type. All are checked before one is read."""
    shapes = encoder_shapes(config)
    return zip(
        shapes,
        _read(folder, {translate(name, _NAMES, "encoder.layer"): shape for name, shape in shapes.items()}),
        strict=True,
    )


def read_classifier(folder: Path, config: EncoderConfig) -> list[np.ndarray]:
    """The weight and bias of a reranker's hidden layer, then those of its score."""
    is_bert = config.first_position == 0
    hidden, score = ("pooler.dense", "classifier") if is_bert else ("classifier.dense", "classifier.out_proj")
    shapes: dict[str, tuple[int, ...]] = {}
    for module, rows in ((hidden, config.width), (score, 1)):
        shapes |= {f"{module}.weight": (rows, config.width), f"{module}.bias": (rows,)}
    return [array.astype(np.float32) for array in _read(folder, shapes, strict=False)]


def _read(folder: Path, shapes: Mapping[str, tuple[int, ...]], *, strict: bool = True) -> Iterator[np.ndarray]:
    with ExitStack() as stack:
        files = open_weights(folder, stack)
        keys = {_plain(key): key for key in files}
        expected = {keys.get(name, name): shape for name, shape in shapes.items()}
        checked = [
            key for name, key in keys.items() if name in shapes or (strict and not _OUTSIDE_THE_ENCODER.match(name))
        ]
        check_shapes(folder, expected, {key: files[key] for key in checked})
        for key in expected:
            yield files[key].read(key)


def _plain(key: str) -> str:
    """Without the prefix that a model with a head adds, and with today's names for a norm's parameters."""
    key = key.removeprefix("bert.").removeprefix("roberta.")
    return key.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
