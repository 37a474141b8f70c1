"""What `papagan serve` would run on this machine, and the cure for whatever is missing."""

import os
import platform
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from papagan.backends.capacity import DEFAULT_CONTEXT_CAP, choose_context
from papagan.backends.choice import choose_backend
from papagan.checkpoint.locate import ALIASES, MINI, locate
from papagan.commands.nvidia import Finding, check_card, check_driver, check_triton
from papagan.engine.pages import PAGE
from papagan.errors import PapaganError
from papagan.files import read_json
from papagan.formats.encoder.config import is_encoder
from papagan.formats.folder.config import read_config
from papagan.formats.gguf.header import read_header
from papagan.machine import cache_folder, free_memory, usable_cores
from papagan.model.config import PRESETS, PapaganConfig, parameter_count
from papagan.options import Options, parse_device

_QUANTIZED_BYTES = {"int8": 1.07, "int4": 0.6}  # for each weight, with its share of the scales


class Need(NamedTuple):
    weights: float  # bytes
    context: int
    token_bytes: int  # of cache


def examine(models: list[str], options: Options) -> Iterator[Finding]:
    kind, _ = parse_device(options.device)
    yield Finding("Papağan", f"{version('papagan')}, Python {platform.python_version()}, {platform.platform()}")
    yield Finding("Machine", f"usable cores: {usable_cores()}; free memory: {_size(free_memory())}")
    driver = check_driver(required=kind == "cuda") if kind in ("auto", "cuda") else []
    yield from driver
    if any(finding.fatal for finding in driver):
        return
    taken: Counter[str] = Counter()  # bytes that earlier models need, by device
    for model in models:
        try:
            yield from _examine_model(model, options, taken)
        except (PapaganError, OSError) as error:
            yield Finding("Model", f"{model} would not start", str(error), fatal=True)


def _examine_model(model: str, options: Options, taken: Counter[str]) -> Iterator[Finding]:

    # The published model has no config.json, and any folder takes the same back end.
    published = model in ALIASES and not Path(model).exists()
    path = MINI if published else locate(model, weights=False)
    if is_encoder(path):
        yield Finding("Model", f"{model}, an encoder; its memory is not counted")
        return
    backend = choose_backend(path, options)
    if path.is_dir():
        config = PRESETS[model] if published else read_config(path)
        yield Finding("Model", f"{model}, {parameter_count(config) / 1e6:,.0f} M parameters")
        if backend == "torch":
            yield from _examine_torch(config, options, taken)
            return
        stored = "float32" if published else _stored_type(path)
        need = _folder_need(config, stored if options.dtype == "auto" else options.dtype, options)
    else:
        yield Finding("Model", f"{model}, a GGUF")
        need = _gguf_need(path, options)
    yield from (_examine_native if backend == "native" else _examine_llamacpp)(need, options, taken)


def _examine_native(need: Need, options: Options, taken: Counter[str]) -> Iterator[Finding]:
    from papagan.backends.native.target import find_target

    yield Finding("Back end", "native, on cpu")
    yield Finding("Kernels", find_target().instructions.name)
    yield _check_cache(cache_folder() / "kernels", "PAPAGAN_CACHE")
    yield _check_memory(need, "cpu", free_memory(), taken)


def _examine_torch(config: PapaganConfig, options: Options, taken: Counter[str]) -> Iterator[Finding]:
    from papagan.backends.torch.backend import check_options, cuda_room, pick_dtype, working_bytes
    from papagan.devices import describe_device, pick_device

    device = pick_device(options.device)
    check_options(device, options)
    dtype = str(pick_dtype(device, config, options)).removeprefix("torch.")
    yield Finding("Back end", f"torch, {options.quantize or dtype}, on {describe_device(device)}")
    on_cuda = device.type == "cuda"
    if on_cuda:
        yield from check_card(device.index)
    if on_cuda and options.kernels:
        yield check_triton()
        yield _check_cache(Path(os.environ.get("TRITON_CACHE_DIR") or "~/.triton").expanduser(), "TRITON_CACHE_DIR")
    else:
        yield Finding("Kernels", "plain torch")
    room = cuda_room(device, options.gpu_memory) - working_bytes(config) if on_cuda else free_memory()
    yield _check_memory(_folder_need(config, dtype, options), str(device), room, taken)


def _examine_llamacpp(need: Need, options: Options, taken: Counter[str]) -> Iterator[Finding]:
    from papagan.backends.llamacpp import pick_gpu

    gpu = pick_gpu(options.device)
    yield Finding("Back end", f"llama.cpp, on {gpu.description if gpu else 'cpu'}")
    yield Finding("Kernels", f"llama-cpp-python {version('llama-cpp-python')}")
    if gpu is None:
        yield _check_memory(need, "cpu", free_memory(), taken)
    else:
        free, total = gpu.memory()
        yield _check_memory(need, gpu.name, min(free, options.gpu_memory * total), taken)


def _stored_type(folder: Path) -> str:
    raw = read_json(folder / "config.json")
    return raw.get("dtype") or raw.get("torch_dtype") or "float32"


def _folder_need(config: PapaganConfig, dtype: str, options: Options) -> Need:
    each = _QUANTIZED_BYTES[options.quantize] if options.quantize else 4 if dtype == "float32" else 2
    cached = 4 if options.dtype == "float32" else 2
    context = choose_context(config.context, options)
    return Need(parameter_count(config) * each, context, config.cache_values_per_token * cached)


def _gguf_need(path: Path, options: Options) -> Need:

    header = read_header(path)
    tensors = {name: info for part in header.split_paths() for name, info in read_header(part).tensors.items()}
    values = sum(info.shape[0] for name, info in tensors.items() if name.endswith(("attn_k.weight", "attn_v.weight")))
    values += sum(info.shape[0] - info.shape[1] for name, info in tensors.items() if name.endswith("attn_qkv.weight"))
    context = header.metadata.get(f"{header.metadata.get('general.architecture')}.context_length", DEFAULT_CONTEXT_CAP)
    return Need(sum(info.nbytes for info in tensors.values()), choose_context(context, options), 2 * values)


def _check_memory(need: Need, device: str, room: float, taken: Counter[str]) -> Finding:
    room -= taken[device]
    cache = need.context * need.token_bytes
    taken[device] += int(need.weights + cache)
    text = (
        f"{_size(need.weights)} of weights and {_size(cache)} for each context of {need.context:,} tokens; "
        f"{_size(max(room, 0))} is free for them on {device}"
    )
    if need.weights + cache <= room:
        return Finding("Memory", text)
    tokens = int((room - need.weights) / max(need.token_bytes, 1)) - PAGE
    cure = f"Lower --max-context to {tokens}" if tokens >= 128 else "Serve a smaller or quantised model"
    return Finding("Memory", text, f"{cure}, or free some memory.", fatal=True)


def _check_cache(folder: Path, variable: str) -> Finding:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if existing.is_dir() and os.access(existing, os.W_OK):
        return Finding("Cache", f"compiled kernels are kept in {folder}")
    return Finding("Cache", f"compiled kernels cannot be kept in {folder}", f"Set {variable} to a writable folder.")


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
