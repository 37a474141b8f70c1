"""A model as one GGUF file, written a tensor at a time."""

import ctypes
import errno
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from gguf import GGML_QUANT_VERSION, GGMLQuantizationType, GGUFWriter, LlamaFileType, RopeScalingType
from torch import Tensor

from papagan.errors import PapaganError
from papagan.files import require_free, write_aside
from papagan.formats.folder.config import yarn_attention_factor
from papagan.formats.gguf.header import read_header
from papagan.formats.gguf.keys import FORMAT_VERSION, VERSION_KEY
from papagan.formats.gguf.names import ARCHITECTURES
from papagan.formats.gguf.tensors import gguf_tensors
from papagan.formats.gguf.write_vocabulary import add_chat, add_vocabulary, missing_bytes
from papagan.formats.source import Source, folder_source
from papagan.model.config import LinearScaling, PapaganConfig, YarnScaling
from papagan.model.frequencies import frequencies
from papagan.model.transformer import Papagan

FLOAT_KINDS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
# Those of llama.cpp's types that need no importance matrix.
QUANTISED_KINDS = (
    *("Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q5_1", "Q5_0", "Q4_K_M", "Q4_K_S", "Q4_1", "Q4_0", "IQ4_NL", "IQ4_XS"),
    *("Q3_K_L", "Q3_K_M", "Q3_K_S", "IQ3_M", "IQ3_S", "Q2_K"),
)
_SHORT_KINDS = {"Q5_K": "Q5_K_M", "Q4_K": "Q4_K_M", "Q3_K": "Q3_K_M"}


def write_gguf(folder: Path, out: Path, kind: str = "F16") -> None:
    """Write the model folder `folder` as the new file `out`, without the checks of `papagan convert`."""
    require_free(out, file=True)
    with write_aside(out, replace=False) as draft:
        write_source(draft, folder_source(folder), parse_kind(kind), folder.resolve().name)


def write_source(out: Path, source: Source, kind: str, name: str, check: Callable[[Path], None] | None = None) -> None:
    """A quantised type is made from an F16 beside `out`. `check` is given the file of floats, before any quantising."""
    if kind not in FLOAT_KINDS:
        check_quantisable(source.config, kind)
    whole = out if kind in FLOAT_KINDS else out.with_name(f"whole-{out.name}")
    source = _with_byte_rows(source)
    _write_floats(whole, source, float_kind(kind), name)
    _read_back(whole, source, float_kind(kind))
    if check is not None:
        check(whole)
    if whole != out:
        quantise(whole, out, kind)
        whole.unlink()


def float_kind(kind: str) -> str:
    return kind if kind in FLOAT_KINDS else "F16"


def _with_byte_rows(source: Source) -> Source:
    """With padding rows enough for the missing bytes.

    Each is the mean of the real rows. As an input that is a blank, and its logit is the mean of all logits, which
    leaves it far from the likely tokens.
    """
    config, tokenizer = source.config, source.assets.tokenizer
    extra = len(missing_bytes(tokenizer)) - max(0, config.vocab_size - tokenizer.vocab_size)
    if extra <= 0:
        return source

    def weights() -> Iterator[tuple[str, Tensor]]:
        for name, tensor in source.weights():
            if name in ("embed.weight", "head.weight"):
                tensor = torch.cat([tensor, tensor.float().mean(0).to(tensor.dtype).expand(extra, -1)])
            yield name, tensor

    return replace(source, config=replace(config, vocab_size=config.vocab_size + extra), weights=weights)


def parse_kind(kind: str) -> str:
    known = (*FLOAT_KINDS, *QUANTISED_KINDS)
    name = _SHORT_KINDS.get(kind.upper(), kind.upper())
    if name not in known:
        raise PapaganError(
            f"A GGUF's type is one of {', '.join(known)}, not '{kind}'. "
            "For a type that needs an importance matrix, write F16 and use llama-imatrix and llama-quantize."
        )
    return name


def check_quantisable(config: PapaganConfig, kind: str) -> None:
    """Fail before the long part."""
    import papagan.libllama  # noqa: F401 (names the extra if it is missing)

    odd = [width for width in (config.width, config.mlp_width, config.heads * config.head_dim) if width % 32]
    if odd:
        raise PapaganError(f"{kind} packs rows in blocks of 32, but this model has a width of {odd[0]}. Use F16.")


def quantise(source: Path, out: Path, kind: str) -> None:
    from papagan.libllama import last_errors, llama

    settings = llama.llama_model_quantize_default_params()
    settings.ftype, settings.nthread = int(_file_type(kind)), torch.get_num_threads()
    if llama.llama_model_quantize(os.fsencode(source), os.fsencode(out), ctypes.byref(settings)):
        reason = last_errors()
        if "iostream error" in reason:  # all that C++ says of a failed write
            raise OSError(errno.ENOSPC, f"llama.cpp could not write {kind}")
        raise PapaganError(f"llama.cpp could not write {kind} ({reason}).")


def _file_type(kind: str) -> LlamaFileType:
    return LlamaFileType.ALL_F32 if kind == "F32" else LlamaFileType[f"MOSTLY_{kind}"]


def _stored_kind(tensor: Tensor, kind: str) -> str:
    """llama.cpp computes with norms and biases only in F32."""
    return kind if tensor.ndim > 1 else "F32"


def _write_floats(out: Path, source: Source, kind: str, name: str) -> None:
    config, assets = source.config, source.assets
    with closing(GGUFWriter(out, ARCHITECTURES[config.family])) as writer:
        writer.add_name(name)
        writer.add_uint32(VERSION_KEY, FORMAT_VERSION)
        writer.add_file_type(_file_type(kind))
        writer.add_quantization_version(GGML_QUANT_VERSION)
        _add_shape(writer, config)
        add_vocabulary(writer, assets.tokenizer, config.vocab_size)
        add_chat(writer, assets)
        for key, tensor in gguf_tensors(config, Papagan.skeleton(config).state_dict().items()):
            stored = _stored_kind(tensor, kind)
            size = tensor.numel() * FLOAT_KINDS[stored].itemsize
            writer.add_tensor_info(key, tensor.shape, None, size, GGMLQuantizationType[stored])  # type: ignore[arg-type]
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    with out.open("ab") as file:  # not through the library, whose errors lose their cause, such as a full disk
        for key, tensor in gguf_tensors(config, source.weights()):
            file.write(bytes(-file.tell() % writer.data_alignment))
            file.write(_stored_bytes(key, tensor, kind).data)
        file.write(bytes(-file.tell() % writer.data_alignment))


def _read_back(path: Path, source: Source, kind: str) -> None:
    tensors = read_header(path).tensors
    for key, original in gguf_tensors(source.config, source.weights()):
        data = np.fromfile(path, np.uint8, tensors[key].nbytes, offset=tensors[key].offset)
        if not np.array_equal(data, _stored_bytes(key, original, kind)):
            raise PapaganError(f"The weight {key} did not read back as it was written. Check the disk.")


def _stored_bytes(key: str, tensor: Tensor, kind: str) -> np.ndarray:
    cast = tensor.to(FLOAT_KINDS[_stored_kind(tensor, kind)]).contiguous()
    if not all(bound.isfinite() for bound in cast.aminmax()):
        cause = "too large for F16. Use BF16" if tensor.isfinite().all() else "NaN or infinite"
        raise PapaganError(f"The weight {key} holds values that are {cause}.")
    return cast.view(torch.uint8).numpy().reshape(-1)


def _add_shape(writer: GGUFWriter, config: PapaganConfig) -> None:
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.width)
    writer.add_block_count(config.layers)
    writer.add_feed_forward_length(config.mlp_width)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.n_kv_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_dimension_count(config.rotary_dim)
    writer.add_rope_freq_base(config.rope_base)
    _add_rope_scaling(writer, config)
    if config.family == "gpt_neox":
        writer.add_layer_norm_eps(config.norm_eps)
        writer.add_parallel_residual(config.parallel_residual)
    else:
        writer.add_layer_norm_rms_eps(config.norm_eps)


def _add_rope_scaling(writer: GGUFWriter, config: PapaganConfig) -> None:
    """Llama 3's is a tensor instead."""
    scaling = config.rope_scaling
    if isinstance(scaling, LinearScaling):
        writer.add_rope_scaling_type(RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(scaling.factor)
    if isinstance(scaling, YarnScaling):
        usual = YarnScaling(scaling.factor, scaling.original_max_position_embeddings, scaling.attention_factor)
        if not np.array_equal(frequencies(config), frequencies(replace(config, rope_scaling=usual))):
            raise PapaganError("llama.cpp runs YaRN only with its usual beta_fast, beta_slow and truncate.")
        writer.add_rope_scaling_type(RopeScalingType.YARN)
        writer.add_rope_scaling_factor(scaling.factor)
        writer.add_rope_scaling_orig_ctx_len(scaling.original_max_position_embeddings)
        # llama.cpp applies the usual factor by itself, and this one on top.
        writer.add_rope_scaling_attn_factors(scaling.attention_factor / yarn_attention_factor(scaling.factor))
