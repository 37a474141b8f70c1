"""The model of `papagan.model.transformer` as a list of compiled operations."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from papagan.backends.native.graph import Floats, Graph, Linear, Norm, Rows
from papagan.backends.native.records import Rounding
from papagan.backends.native.weights import Matrix, Packer
from papagan.formats.gguf.read_model import Blocks
from papagan.model.config import PapaganConfig
from papagan.model.frequencies import attention_factor, frequencies
from papagan.model.key_bias import key_bias_mask


@dataclass(frozen=True)
class Weights:
    config: PapaganConfig
    matrices: dict[str, Matrix]  # by parameter name
    vectors: dict[str, Floats]
    adapters: dict[str, dict[int, tuple[Matrix, Matrix]]]

    @property
    def nbytes(self) -> int:
        matrices = {id(matrix.data): matrix.data.nbytes for matrix in self.matrices.values()}  # a tied head counts once
        return sum(matrices.values()) + sum(vector.nbytes for vector in self.vectors.values())

    def linear(self, module: str) -> Linear:
        name = f"{module}.weight"
        return Linear(self.matrices[name], self.vectors.get(f"{module}.bias"), self.adapters.get(name, {}))

    def norm(self, module: str) -> Norm:
        config = self.config
        return Norm(config.norm, config.norm_eps, self.vectors[f"{module}.weight"], self.vectors.get(f"{module}.bias"))


def pack_weights(
    config: PapaganConfig,
    stored: Iterable[tuple[str, NDArray[Any] | Blocks]],
    packer: Packer,
    dtype: str = "auto",
    quantize: str | None = None,
) -> Weights:
    weights = Weights(config, {}, {}, {})
    for name, weight in stored:
        if isinstance(weight, Blocks):
            weights.matrices[name] = packer.blocks(*weight)
        elif weight.ndim == 1:
            mask = key_bias_mask(config) if name.endswith(".k.bias") else 1
            weights.vectors[name] = (weight.astype(np.float32) * mask).astype(np.float32)
        else:
            weights.matrices[name] = _pack_floats(weights, name, weight, packer, dtype, quantize)
    head = weights.matrices["embed.weight" if config.tied else "head.weight"]
    # Logits can be a thousand times their differences, which bfloat16 inputs would blur.
    weights.matrices["head.weight"] = head if head.layout.factors else replace(head, rounding=Rounding.FLOAT32)
    return weights


def _pack_floats(
    weights: Weights, name: str, weight: NDArray[Any], packer: Packer, dtype: str, quantize: str | None
) -> Matrix:
    delicate = _is_delicate(weights.config, name, weight)
    if delicate:
        quantize = "int8" if quantize == "int4" else None
    if quantize:
        return quantise(weights, name, packer.floats(weight, lasting=False), packer, quantize)
    # Under float32, narrower weights stay narrow in memory, and are widened as they are used.
    matrix = packer.floats(weight if dtype in ("auto", "float32") else weight.astype(dtype, copy=False))
    return replace(matrix, rounding=Rounding.FLOAT32) if delicate or dtype == "float32" else matrix


def _is_delicate(config: PapaganConfig, name: str, weight: NDArray[Any]) -> bool:
    """Whether its results are small differences of huge numbers, which 8 bits would cost a percent of perplexity."""
    if name == "head.weight":  # in Pythia's, what all rows share dwarfs what sets them apart
        some = weight[:: len(weight) // 256 + 1].astype(np.float32)
        return bool(np.square(some.mean(0)).mean() > np.square(some).mean() / 2)
    return config.qkv_bias and name.endswith(".k.weight")  # with a bias, queries grow to a thousand


def quantise(weights: Weights, name: str, matrix: Matrix, packer: Packer, mode: str) -> Matrix:
    """`mode` is int8, int4, or `draft`, where size counts for more than accuracy."""
    *_, module, _ = name.split(".")
    whole_blocks = matrix.width % 256 == 0
    if mode == "draft":
        kind = "Q4_K" if whole_blocks else "Q4_0"
    elif mode == "int8" or module in ("embed", "head"):
        kind = "Q8_0"
    elif module in ("v", "down"):  # errors here cost the most
        kind = "Q5_K" if whole_blocks else "Q8_0"
    else:
        kind = "Q4_K" if whole_blocks else "Q5_0"
    # A norm's weights say how large each input usually is.
    norm = {"q": "attn_norm", "k": "attn_norm", "v": "attn_norm", "gate": "mlp_norm", "up": "mlp_norm"}.get(module)
    sizes = weights.vectors[f"{name.rsplit('.', 3)[0]}.{norm}.weight"] ** 2 if norm else None
    return packer.quantised(matrix, kind, None if sizes is None else sizes + 0.1 * sizes.mean() + 1e-12)


def add_adapter(
    weights: Weights, number: int, pairs: Mapping[str, tuple[Floats, Floats]], packer: Packer, dtype: type
) -> None:
    """Where the cache has 16 bits, so do adapters: each step reads all that are in use."""

    def pack(array: Floats) -> Matrix:
        return packer.floats(array.astype(dtype))

    for name, (a, b) in pairs.items():
        weights.adapters.setdefault(name, {})[number] = pack(a), pack(b)


def rope_turns(config: PapaganConfig, context: int, slowdown: Floats | None = None) -> Floats:
    """For each position, its cosines and then its sines."""
    speeds = frequencies(config) if slowdown is None else frequencies(config) / slowdown
    angles = np.arange(context, dtype=np.float32)[:, None] * speeds.astype(np.float32)
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=1) * np.float32(attention_factor(config))


def add_decoder(
    graph: Graph, weights: Weights, turns: Floats, wanted: tuple[Rows, NDArray[np.int32]], extra: Floats | None
) -> NDArray[np.uint8]:
    """Returns the logits of the `wanted` rows, in tiles. `extra` is added to the embeddings."""
    config = weights.config
    graph.embed(weights.matrices["embed.weight"], extra)
    for layer in range(config.layers):
        block = f"blocks.{layer}"
        head_norms = [weights.norm(f"{block}.attn.{part}_norm") for part in "qk" if config.qk_norm]
        x = graph.norm("attention input", weights.norm(f"{block}.attn_norm"))
        if layer == config.layers - 1:  # of the other rows, only this layer's keys and values are ever read
            graph.narrow(*wanted)
        attended = graph.attend(x, [weights.linear(f"{block}.attn.{part}") for part in "qkv"], layer, turns, head_norms)
        if config.parallel_residual:
            x = graph.norm("mlp input", weights.norm(f"{block}.mlp_norm"))
        graph.project(attended, [weights.linear(f"{block}.attn.o")], graph.stream, add=True)
        if not config.parallel_residual:
            x = graph.norm("mlp input", weights.norm(f"{block}.mlp_norm"))
        gate = weights.linear(f"{block}.mlp.gate") if config.mlp == "swiglu" else None
        x = graph.activate(x, config.mlp, weights.linear(f"{block}.mlp.up"), gate)
        graph.project(x, [weights.linear(f"{block}.mlp.down")], graph.stream, add=True)
    logits = graph.batch.tiles("logits", config.vocab_size)
    graph.project(graph.norm("head input", weights.norm("norm")), [weights.linear("head")], logits)
    return logits
