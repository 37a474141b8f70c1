"""Our parameters under llama.cpp's names and in its layouts."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from papagan.errors import PapaganError
from papagan.formats.gguf.names import ARCHITECTURES, gguf_name
from papagan.model.config import Llama3Scaling, PapaganConfig
from papagan.model.frequencies import frequencies

Weights = Iterable[tuple[str, Tensor]]


def rope_slowdown(config: PapaganConfig) -> np.ndarray:
    """What RoPE scaling divides each frequency by."""
    return frequencies(replace(config, rope_scaling=None)) / frequencies(config)


def gguf_tensors(config: PapaganConfig, weights: Weights) -> Iterator[tuple[str, Tensor]]:
    """Works on tensors without memory too, which is how the file's table of contents is made."""
    architecture = ARCHITECTURES[config.family]
    if isinstance(config.rope_scaling, Llama3Scaling):
        if architecture != "llama":
            raise PapaganError(f"llama.cpp does not apply Llama 3's RoPE scaling to a {config.family} model.")
        yield "rope_freqs.weight", torch.from_numpy(rope_slowdown(config))
    for name, tensor in _neox(config, weights) if architecture == "gptneox" else weights:
        if architecture == "llama" and name.split(".")[-2] in ("q", "k"):
            # This architecture turns neighbours; we turn value i of a head with value i + half.
            tensor = tensor.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        yield gguf_name(name), tensor


def _neox(config: PapaganConfig, weights: Weights) -> Iterator[tuple[str, Tensor]]:
    """llama.cpp wants q, k and v as three blocks of one matrix, every bias, and a head even when it is tied."""
    waiting: dict[str, dict[str, Tensor]] = {}
    for name, tensor in weights:
        *path, module, kind = name.split(".")
        if module in ("q", "k", "v"):
            name = ".".join([*path, "qkv", kind])
            parts = waiting.setdefault(name, {})
            parts[module] = tensor
            if len(parts) < 3:
                continue
            tensor = torch.cat([parts[part] for part in "qkv"])
            del waiting[name]
        yield name, tensor
        if module in ("q", "k", "v", "o") and not config.out_bias:
            yield name.replace(".weight", ".bias"), tensor.new_zeros(len(tensor))
        if module == "embed" and config.tied:
            yield "head.weight", tensor
