"""A GGUF of one of our families, read back into a model."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gguf import GGMLQuantizationType, GGUFReader, ReaderTensor, dequantize
from tokenizers import AddedToken, Tokenizer, decoders, models
from torch import Tensor

from papagan.errors import PapaganError
from papagan.files import write_json
from papagan.formats.assets import Assets, read_assets
from papagan.formats.folder.names import listed
from papagan.formats.gguf.tensors import gguf_name, gguf_tensors
from papagan.formats.gguf.write_vocabulary import SPLITTERS, word_splitter
from papagan.formats.importer.readings import from_adjacent_pairs
from papagan.formats.source import Source
from papagan.model.config import PapaganConfig, neox_config
from papagan.model.transformer import Papagan
from papagan.text.templates import ASSISTANT_ID, USER_ID, PapaganTemplate, template_from_source
from papagan.tokenizer import load_tokenizer
from papagan.tokenizer.export import save_json_tokenizer
from papagan.tokenizer.spm import Piece
from papagan_training.convert.checks import check_assets

_SAME_SPLITTER = {"dbrx": "llama-bpe", "llama3": "llama-bpe", "olmo": "gpt-2", "mpt": "gpt-2"}
_WHOLE_WORDS_FIRST = ("llama-bpe", "llama3", "tekken")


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

    assets = _assets(path, reader, original, scratch / "vocabulary")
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


def _assets(path: Path, reader: GGUFReader, original: Assets, folder: Path) -> Assets:
    from papagan.formats.gguf.read_vocabulary import GgufTokenizer

    vocabulary = GgufTokenizer(path)
    folder.mkdir()
    pre = vocabulary.metadata.get("tokenizer.ggml.pre", "")
    if vocabulary.is_sentencepiece:
        model = vocabulary.sentencepiece_model()
        if isinstance(original.template, PapaganTemplate):
            model.pieces[USER_ID].type = model.pieces[ASSISTANT_ID].type = Piece.CONTROL
        (folder / "tokenizer.model").write_bytes(model.SerializeToString())
        write_json(folder / "tokenizer_config.json", {"add_bos_token": vocabulary.add_bos})
    elif (splitter := _SAME_SPLITTER.get(pre, pre)) in SPLITTERS:
        merges = [tuple(merge.split(" ")) for merge in reader.fields["tokenizer.ggml.merges"].contents()]
        ids = {piece: token for token, piece in enumerate(vocabulary.pieces)}
        built = Tokenizer(models.BPE(ids, merges, ignore_merges=pre in _WHOLE_WORDS_FIRST))
        built.pre_tokenizer, built.decoder = word_splitter(splitter), decoders.ByteLevel()
        built.add_special_tokens(list(vocabulary.control))
        built.add_tokens([AddedToken(piece, normalized=False) for piece in vocabulary.added])
        roles = {"bos": vocabulary.bos_id, "eos": vocabulary.eos_id}
        named = {role: vocabulary.pieces[token] for role, token in roles.items() if token is not None}
        save_json_tokenizer(folder, built, named, add_bos=vocabulary.add_bos)
    else:
        raise PapaganError(f"The vocabulary of {path} ('{pre}') cannot be written as tokenizer files.")
    tokenizer = load_tokenizer(folder)
    template = original.template and template_from_source(original.template.source, tokenizer, original.end_ids)
    return replace(original, tokenizer=tokenizer, template=template)
