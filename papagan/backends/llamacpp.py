"""A GGUF on llama.cpp, through its batch API: every sequence lives in one context."""

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from papagan.backends.capacity import choose_context, choose_pages
from papagan.backends.native.sampler import ArraySampler
from papagan.engine.backend import Limits, Pick, Picked, Span, StepCost
from papagan.engine.pages import PAGE, PageTable
from papagan.engine.request import EngineInfo
from papagan.errors import COMPOSE_GGUF_ADVICE, PapaganError
from papagan.libllama import Device, find_devices, is_built_with, last_errors, llama, open_model, read_metadata
from papagan.machine import usable_cores
from papagan.options import Options, parse_device

_MAX_SEQUENCES = 256  # llama.cpp's own limit
_STEP_TOKENS = 512
# llama.cpp clears its whole cache at start, and attention looks at every cell up to the last one in use.
_USUAL_CPU_CACHE = 8192


class LlamaCppBackend:
    def __init__(self, path: Path, options: Options, tokenizer_size: int) -> None:
        if options.max_sequences > _MAX_SEQUENCES:
            raise PapaganError(f"llama.cpp runs at most {_MAX_SEQUENCES} sequences. Lower --max-sequences.")
        if options.adapters:
            raise PapaganError(
                "llama.cpp cannot mix adapters in a batch. Serve the model's folder, or merge the adapter."
            )
        gpu = pick_gpu(options.device)
        with ExitStack() as stack:
            devices = (ctypes.c_void_p * 2)(gpu.handle if gpu else None)
            model = open_model(path, devices=ctypes.addressof(devices), n_gpu_layers=-1 if gpu else 0)
            stack.callback(llama.llama_model_free, model)
            if llama.llama_model_has_encoder(model) or llama.llama_model_is_diffusion(model):
                raise PapaganError(f"{path} does not write text token by token, so it cannot be served here.")
            self._size(model, options, gpu, tokenizer_size)
            self._context = self._open_context(model, options)
            stack.callback(llama.llama_free, self._context)
            self._memory = llama.llama_get_memory(self._context)
            if not self._memory:
                raise PapaganError(f"{path} is an embedding model: it writes no text.")
            self._batch = llama.llama_batch_init(_STEP_TOKENS, 0, 1)
            stack.callback(llama.llama_batch_free, self._batch)
            self.close = stack.pop_all().close
        self._sampler = ArraySampler(_STEP_TOKENS, tokenizer_size)
        self._logit_width = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def _size(self, model: Any, options: Options, gpu: Device | None, tokenizer_size: int) -> None:
        context = choose_context(llama.llama_model_n_ctx_train(model), options)
        weight_bytes = llama.llama_model_size(model)
        gpu_bytes = None
        if gpu is not None:
            free, total = gpu.memory()
            gpu_bytes = int(min(free, options.gpu_memory * total - weight_bytes)) - 2**30  # less its compute buffers
        pages = choose_pages(context, _token_bytes(model), options, gpu_bytes, None if gpu else _USUAL_CPU_CACHE)
        rewinds = not (llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model))
        slots = min(_MAX_SEQUENCES, options.max_sequences + 16 * rewinds)
        # llama.cpp keeps its own cells; pages, which never count fewer, let the scheduler know that a step will fit.
        self.pages = PageTable(slots, pages, context)
        cost = StepCost(8, 0.1, 0.02) if gpu else StepCost(dear=0.35)
        drafts = options.drafts and rewinds
        self.limits = Limits(slots, _STEP_TOKENS, max(context, 4096), rewinds=rewinds, drafts=drafts, cost=cost)
        self.info = EngineInfo(
            backend="llama.cpp",
            device=gpu.description if gpu else "cpu",
            dtype=llama.llama_ftype_name(llama.llama_model_ftype(model)).decode(),
            kernels=f"llama-cpp-python {llama.__version__}",
            parameters=llama.llama_model_n_params(model),
            weight_bytes=weight_bytes,
            vocab_size=tokenizer_size,
            context=context,
            sequences=options.max_sequences,
            cache_tokens=pages * PAGE,
        )

    def _open_context(self, model: Any, options: Options) -> Any:
        settings = llama.llama_context_default_params()
        # It trims a batch to the size of the cache, and aborts on a larger one.
        settings.n_ctx = max(self.info.cache_tokens, _STEP_TOKENS)
        settings.n_batch = settings.n_ubatch = _STEP_TOKENS
        settings.n_seq_max = self.limits.slots
        settings.n_threads = settings.n_threads_batch = options.threads or usable_cores()
        settings.kv_unified = True  # one pool of cells, without which sharing part of a sequence aborts
        settings.swa_full = True  # or a sliding-window model forgets what a rollback needs
        context = llama.llama_init_from_model(model, settings)
        if not context:
            raise PapaganError(f"llama.cpp could not make its cache ({last_errors()}). Lower --cache-tokens.")
        return context

    def step(self, spans: Sequence[Span], picks: Sequence[Pick]) -> Picked:
        self.pages.copies.clear()
        batch, row = self._batch, 0
        for span in spans:
            for position, token in enumerate(span.tokens, span.start):
                batch.token[row], batch.pos[row] = token, position
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, span.slot
                batch.logits[row] = False
                row += 1
        batch.n_tokens = row
        for pick in picks:
            batch.logits[pick.row] = True
        code = llama.llama_decode(self._context, batch)
        if code:
            raise RuntimeError(f"llama_decode returned {code}: {last_errors()}")
        if not picks:
            return self._sampler.sample(np.empty((0, self.info.vocab_size), np.float32), picks)
        logits = np.ctypeslib.as_array(llama.llama_get_logits(self._context), (len(picks), self._logit_width))
        return self._sampler.sample(logits[:, : self.info.vocab_size], picks)

    def fork(self, source: int, empty_slot: int, length: int) -> None:
        self.pages.share(source, empty_slot, length)
        llama.llama_memory_seq_cp(self._memory, source, empty_slot, 0, length)

    def truncate(self, slot: int, length: int) -> None:
        self.pages.truncate(slot, length)
        if not llama.llama_memory_seq_rm(self._memory, slot, length or -1, -1):
            raise RuntimeError(f"llama.cpp could not cut sequence {slot} back to {length} tokens.")


def pick_gpu(name: str) -> Device | None:
    kind, index = parse_device(name)
    gpus = [] if kind == "cpu" else find_devices()
    if kind in ("auto", "cpu"):
        return gpus[0] if gpus else None
    prefixes = (f"CUDA{index or 0}",) if kind == "cuda" else ("MTL", "Metal")
    for gpu in gpus:
        if gpu.name.startswith(prefixes):
            return gpu
    if gpus:
        cure = f"It sees {', '.join(gpu.description for gpu in gpus)}."
    elif kind != "cuda":
        cure = "It must be built with CMAKE_ARGS=-DGGML_METAL=ON."
    elif is_built_with("CUDA"):
        cure = "It is built for CUDA, so the driver or the card is missing. `papagan doctor` gives the cure."
    else:
        cure = f"It must be built with CMAKE_ARGS=-DGGML_CUDA=ON. {COMPOSE_GGUF_ADVICE}"
    raise PapaganError(f"--device {name} was asked for, but this llama-cpp-python sees no such GPU. {cure}")


def _token_bytes(model: Any) -> int:
    """One token's keys and values in float16."""
    metadata = read_metadata(model)
    usual = llama.llama_model_n_embd(model) // max(1, llama.llama_model_n_head(model))
    prefix = f"{metadata['general.architecture']}.attention"
    head = sum(int(metadata.get(f"{prefix}.{part}_length", usual)) for part in ("key", "value"))
    return 2 * head * llama.llama_model_n_layer(model) * llama.llama_model_n_head_kv(model)
