"""A GGUF of one of our families, as a config and weights under our names. Blocks stay as the file has them."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from gguf.constants import LlamaFileType
from numpy.typing import NDArray

from papagan.errors import PapaganError
from papagan.formats.gguf.header import TensorInfo, UnknownTensorType, read_header
from papagan.formats.gguf.names import gguf_name
from papagan.model.config import Family, LinearScaling, PapaganConfig, RopeScaling, YarnScaling, parameter_shapes

_FAMILIES: dict[str, Family] = {"llama": "llama", "qwen2": "qwen2", "qwen3": "qwen3", "gptneox": "gpt_neox"}
_FLOATS = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
_SLOWDOWN = "rope_freqs.weight"
_HARMLESS = {"vocab_size", "rope.scaling.finetuned", "attention.value_length"}


class OtherModel(PapaganError):
    """The file may be sound, but it holds something that only llama.cpp runs."""


class Blocks(NamedTuple):
    kind: str  # such as Q4_K
    data: NDArray[np.uint8]  # a row of blocks for each row of the matrix


@dataclass(frozen=True)
class GgufModel:
    config: PapaganConfig
    file_type: str
    tensors: dict[str, tuple[Path, TensorInfo]]

    @property
    def rope_slowdown(self) -> NDArray[np.float32] | None:
        """What each rotary frequency is divided by; this is how a GGUF holds Llama 3's scaling."""
        return np.array(self._rows(_SLOWDOWN).view(np.float32)[0]) if _SLOWDOWN in self.tensors else None

    def weights(self) -> Iterator[tuple[str, NDArray[Any] | Blocks]]:
        """In the model's order. They are views of the file, so copy what is to last."""
        config = self.config
        for name, shape in parameter_shapes(config).items():
            key, part = _place(config, name)
            kind, data = self.tensors[key][1].type.name, self._rows(key)
            data = data.reshape(-1, np.dtype(_FLOATS[kind]).itemsize) if len(shape) == 1 else data
            if part is not None:
                data = data[part * shape[0] : (part + 1) * shape[0]]
            if config.family == "llama" and name.split(".")[-2] in ("q", "k"):
                # This architecture turns neighbours; we turn value i of a head with value i + half.
                data = data.reshape(-1, config.head_dim // 2, 2, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
            yield name, data.view(_FLOATS[kind]).reshape(shape) if kind in _FLOATS else Blocks(kind, data)

    def _rows(self, key: str) -> NDArray[np.uint8]:
        path, tensor = self.tensors[key]
        return np.asarray(np.memmap(path, np.uint8, "r", tensor.offset, tensor.nbytes)).reshape(
            math.prod(tensor.shape[:-1]), -1
        )


def read_model(path: Path, kinds: Collection[str]) -> GgufModel:
    """Raises `OtherModel` unless every setting and tensor has its place here, and every type is among `kinds`."""
    try:
        header = read_header(path)
        parts = [header if each == path else read_header(each) for each in header.split_paths()]
    except UnknownTensorType as error:
        raise OtherModel(str(error)) from None
    metadata = parts[0].metadata
    tensors = {key: (part.path, tensor) for part in parts for key, tensor in part.tensors.items()}
    architecture = metadata.get("general.architecture")
    if architecture not in _FAMILIES:
        raise OtherModel(f"its architecture is {architecture}")
    prefix = f"{architecture}."
    settings = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    try:
        config = _config(_FAMILIES[architecture], settings, {key: each.shape for key, (_, each) in tensors.items()})
    except (LookupError, TypeError, ValueError, ArithmeticError, PapaganError) as error:
        raise OtherModel(f"its settings are unusual ({error})") from None
    if not settings.pop("attention.causal", True):
        raise OtherModel("its attention is not causal")
    unknown = sorted(key for key, value in settings.items() if value and key not in _HARMLESS)
    if unknown:
        raise OtherModel(f"it sets {prefix}{unknown[0]}")
    _check_tensors(config, {key: tensor for key, (_, tensor) in tensors.items()}, kinds)
    names = {kind.value: kind.name.partition("_")[2] for kind in LlamaFileType}
    usual = tensors[gguf_name("blocks.0.mlp.up.weight")][1].type.name
    return GgufModel(config, names.get(metadata.get("general.file_type", -1)) or usual, tensors)


def _config(family: Family, settings: dict[str, Any], shapes: dict[str, tuple[int, ...]]) -> PapaganConfig:
    """Takes what it understands out of `settings`."""
    take, neox = settings.pop, family == "gpt_neox"
    width, heads, context, layers = (
        take(key) for key in ("embedding_length", "attention.head_count", "context_length", "block_count")
    )
    if layers > len(shapes):
        raise ValueError(f"{layers} blocks")
    head_width = take("attention.key_length", width // heads)
    rotary = take("rope.dimension_count", head_width)
    if family == "llama" and rotary != head_width:
        raise ValueError("RoPE turns only part of a head")
    return PapaganConfig(
        vocab_size=shapes["token_embd.weight"][0],
        layers=layers,
        width=width,
        heads=heads,
        mlp_width=take("feed_forward_length"),
        context=context,
        tied="output.weight" not in shapes,
        kv_heads=take("attention.head_count_kv", heads),
        head_width=head_width,
        family=family,
        norm="layer" if neox else "rms",
        norm_eps=take("attention.layer_norm_epsilon" if neox else "attention.layer_norm_rms_epsilon"),
        qk_norm=family == "qwen3",
        mlp="gelu" if neox else "swiglu",
        qkv_bias=neox or "blk.0.attn_q.bias" in shapes,
        out_bias="blk.0.attn_output.bias" in shapes,
        mlp_bias="blk.0.ffn_up.bias" in shapes,
        parallel_residual=neox and take("use_parallel_residual"),
        rotary_fraction=1.0 if rotary == head_width else (rotary + 0.5) / head_width,
        rope_base=take("rope.freq_base", 10_000.0),
        rope_scaling=_rope_scaling(settings, context),
    )


def _rope_scaling(settings: dict[str, Any], context: int) -> RopeScaling | None:
    take = settings.pop
    kind, factor = take("rope.scaling.type", "linear"), take("rope.scaling.factor", 0) or take("rope.scale_linear", 0)
    original = take("rope.scaling.original_context_length", context)
    if kind == "none" or factor in (0, 1):
        return None
    if kind == "linear":
        return LinearScaling(factor)
    if kind != "yarn":
        raise ValueError(f"RoPE scaling {kind}")
    sharpening = (1 + 0.1 * math.log(factor)) * take("rope.scaling.attn_factor", 1.0)
    return YarnScaling(factor, original, sharpening)


def _place(config: PapaganConfig, name: str) -> tuple[str, int | None]:
    """The tensor that holds our parameter, and which third of it, where q, k and v are one."""
    *path, module, kind = name.split(".")
    if config.family == "gpt_neox" and module in ("q", "k", "v"):
        return gguf_name(".".join([*path, "qkv", kind])), "qkv".index(module)
    return gguf_name(name), None


def _check_tensors(config: PapaganConfig, tensors: dict[str, TensorInfo], kinds: Collection[str]) -> None:
    expected: dict[str, tuple[int, ...]] = {_SLOWDOWN: (config.rotary_dim // 2,)} if _SLOWDOWN in tensors else {}
    for name, shape in parameter_shapes(config).items():
        key, part = _place(config, name)
        expected[key] = shape if part is None else (3 * shape[0], *shape[1:])
    for key in (*expected, *tensors):
        if key not in tensors or tensors[key].shape != expected.get(key):
            raise OtherModel(f"its tensor {key} is missing, extra or of another shape")
        if tensors[key].type.name not in (kinds if len(expected[key]) > 1 else ["F32"]):
            raise OtherModel(f"its tensor {key} has type {tensors[key].type.name}")
