"""A GGUF of one of our families, read back into a model."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gguf import GGMLQuantizationType, GGUFReader, ReaderTensor, dequantize
from torch import Tensor

from papagan.errors import PapaganError
from papagan.formats.assets import Assets, read_assets
from papagan.formats.folder.names import listed
from papagan.formats.gguf.read_vocabulary import write_tokenizer_files
from papagan.formats.gguf.tensors import gguf_name, gguf_tensors
from papagan.formats.importer.readings import from_adjacent_pairs
from papagan.formats.source import Source
from papagan.model.config import PapaganConfig, neox_config
from papagan.model.transformer import Papagan
from papagan.tokenizer import load_tokenizer
from papagan_training.convert.checks import check_assets


def read_gguf(path: Path, scratch: Path) -> Source:
    original = read_assets(path)  # llama.cpp reports a damaged file
    reader = GGUFReader(path)
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    config = _config(path, reader, tensors)
    skeleton = Papagan.skeleton(config).state_dict()
    wanted = {name: list(tensor.shape) for name, tensor in gguf_tensors(config, skeleton.items())}
    found = {name: tensor.shape.tolist()[::-1] for name, tensor in tensors.items()}
    if odd := [name for name in wanted | found if wanted.get(name) != found.get(name)]:
        raise PapaganError(f"{path} cannot become a model folder: these tensors do not fit: {listed(odd)}.")
    types = {tensor.tensor_type for tensor in tensors.values()}
    dtype = (
        torch.float32 if len(types) == 1 else torch.bfloat16 if GGMLQuantizationType.BF16 in types else torch.float16
    )

    def weights() -> Iterator[tuple[str, Tensor]]:
        for name in skeleton:
            role = name.split(".")[-2]
            if config.family == "gpt_neox" and role in ("q", "k", "v"):
                tensor = _read(tensors[gguf_name(name.replace(f".{role}.", ".qkv."))]).chunk(3)["qkv".index(role)]
            else:
                tensor = _read(tensors[gguf_name(name)])
            if config.family == "llama" and role in ("q", "k"):
                tensor = from_adjacent_pairs(tensor, config.head_dim)
            yield name, tensor.to(dtype)

    assets = _assets(path, original, scratch / "vocabulary")
    check_assets(original, assets, [])
    return Source(config, assets, weights)


def _read(tensor: ReaderTensor) -> Tensor:
    values = dequantize(np.array(tensor.data), tensor.tensor_type)
    return torch.from_numpy(values).reshape(tensor.shape.tolist()[::-1])


def _config(path: Path, reader: GGUFReader, tensors: dict[str, ReaderTensor]) -> PapaganConfig:
    architecture = reader.fields["general.architecture"].contents()

    def get(key: str, default: Any = None) -> Any:
        field = reader.get_field(f"{architecture}.{key}")
        value = field.contents() if field else default
        return float(f"{value:.7g}") if isinstance(value, float) else value  # 1e-05, not float32's nearest

    if architecture not in ("llama", "qwen2", "qwen3", "gptneox"):
        raise PapaganError(f"{path} is a {architecture} model, which runs only as a GGUF.")
    if get("rope.scaling.type", "none") != "none" or "rope_freqs.weight" in tensors or get("expert_count"):
        raise PapaganError(f"{path} has RoPE scaling or experts, which cannot be read back from a GGUF.")
    if reader.get_field("split.count") or "token_embd.weight" not in tensors:
        raise PapaganError(f"{path} is one part of a model. Join the parts with llama-gguf-split --merge.")
    width, heads = get("embedding_length"), get("attention.head_count")
    head_width = get("attention.key_length", width // heads)
    sizes = {"vocab_size": int(tensors["token_embd.weight"].shape[1]), "layers": get("block_count"), "width": width}
    sizes |= {"heads": heads, "context": get("context_length")}
    fraction = get("rope.dimension_count", head_width) / head_width
    if architecture == "gptneox":
        config = neox_config(rotary_fraction=fraction, **sizes)
        eps, parallel = get("attention.layer_norm_epsilon"), get("use_parallel_residual")
        config = replace(config, norm_eps=eps, parallel_residual=parallel)
    else:
        config = PapaganConfig(
            family=architecture,
            tied="output.weight" not in tensors,
            kv_heads=get("attention.head_count_kv"),
            head_width=head_width,
            norm_eps=get("attention.layer_norm_rms_epsilon"),
            qk_norm=architecture == "qwen3",
            qkv_bias="blk.0.attn_q.bias" in tensors,
            out_bias="blk.0.attn_output.bias" in tensors,
            mlp_bias="blk.0.ffn_up.bias" in tensors,
            rotary_fraction=fraction,
            **sizes,
        )
    return replace(config, mlp_width=get("feed_forward_length"), rope_base=get("rope.freq_base", 10_000.0))


def _assets(path: Path, original: Assets, folder: Path) -> Assets:
    folder.mkdir()
    write_tokenizer_files(path, folder)
    return original.with_tokenizer(load_tokenizer(folder))
