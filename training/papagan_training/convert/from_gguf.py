"""A GGUF of one of our families, read back into a model."""

from collections.abc import Iterator
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gguf import GGMLQuantizationType, dequantize
from torch import Tensor

from papagan.errors import PapaganError
from papagan.formats.assets import read_assets
from papagan.formats.folder.tensor_files import to_tensor
from papagan.formats.gguf.read_model import Blocks, GgufModel, OtherModel, read_model
from papagan.formats.gguf.read_vocabulary import write_tokenizer_files
from papagan.formats.gguf.tensors import rope_slowdown
from papagan.formats.source import Source
from papagan.model.config import Llama3Scaling, PapaganConfig
from papagan.tokenizer import load_tokenizer
from papagan_training.convert.checks import check_assets


def read_gguf(path: Path, scratch: Path) -> Source:
    try:
        model = read_model(path, GGMLQuantizationType.__members__)
        config = _config(model)
    except OtherModel as error:
        raise PapaganError(f"{path} cannot become a model folder, as {error}. It runs as a GGUF.") from None
    types = {tensor.type.name for _, tensor in model.tensors.values()}
    dtype = torch.float32 if types == {"F32"} else torch.bfloat16 if "BF16" in types else torch.float16

    def weights() -> Iterator[tuple[str, Tensor]]:
        for name, stored in model.weights():
            values = (
                dequantize(stored.data, GGMLQuantizationType[stored.kind]) if isinstance(stored, Blocks) else stored
            )
            yield name, to_tensor(np.array(values)).to(dtype)

    original, folder = read_assets(path), scratch / "vocabulary"
    folder.mkdir()
    write_tokenizer_files(path, folder)
    assets = original.with_tokenizer(load_tokenizer(folder))
    check_assets(original, assets, [])
    return Source(config, assets, weights)


def _config(model: GgufModel) -> PapaganConfig:
    config, slowdown = _in_decimals(model.config), model.rope_slowdown
    fraction = config.rotary_dim / config.head_dim
    if int(config.head_dim * fraction) == config.rotary_dim:
        config = replace(config, rotary_fraction=fraction)
    if slowdown is None:
        return config
    # The file holds only what Llama 3's scaling does to each frequency, so look for settings that do the same.
    for original_context in (2**power for power in range(4, 18)):
        scaled = replace(config, rope_scaling=Llama3Scaling(round(float(slowdown[-1]), 4), 1.0, 4.0, original_context))
        if config.rope_scaling is None and np.allclose(rope_slowdown(scaled), slowdown, rtol=1e-5):
            return scaled
    raise OtherModel("its RoPE frequencies are scaled in a way of its own")


def _in_decimals(settings: Any) -> Any:
    """A dataclass with 1e-05 in the place of float32's nearest number, and so on."""
    values = vars(settings)
    changes = {name: float(f"{value:.7g}") for name, value in values.items() if isinstance(value, float)}
    changes |= {name: _in_decimals(value) for name, value in values.items() if is_dataclass(value)}
    return replace(settings, **changes)
