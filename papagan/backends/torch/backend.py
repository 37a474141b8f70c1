"""Loads a model folder onto a device and sizes its cache."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from papagan.backends.capacity import choose_context, choose_pages
from papagan.backends.torch.attention import Cache
from papagan.backends.torch.fused import FusedModel
from papagan.backends.torch.projection import Projection, cpu_projection, packs_float16
from papagan.backends.torch.runner import Runner
from papagan.checkpoint.folder import read_weights
from papagan.checkpoint.hf_config import read_config
from papagan.devices import describe_device, has_bfloat16, pick_device, usable_cores
from papagan.engine.backend import Limits, Span
from papagan.engine.pages import PAGE, PageTable
from papagan.engine.request import EngineInfo
from papagan.errors import PapaganError
from papagan.options import Options


def pick_dtype(device: torch.device, name: str = "auto") -> torch.dtype:
    """The type of the weights. A CPU keeps everything else in float32."""
    if name != "auto":
        return getattr(torch, name)
    if has_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type != "cpu" or packs_float16() else torch.float32


class TorchBackend:
    def __init__(self, folder: Path, options: Options, tokenizer_size: int) -> None:
        device = pick_device(options.device)
        dtype = pick_dtype(device, options.dtype)
        on_cpu, on_cuda = device.type == "cpu", device.type == "cuda"
        activations = torch.float32 if on_cpu else dtype
        config = read_config(folder)
        context = choose_context(config.context, options)
        step_tokens = max(2048 if on_cuda else 256, options.max_sequences)
        torch.set_num_threads(options.threads or usable_cores())
        if on_cuda:
            torch.cuda.set_device(device)

        try:
            weights = ((name, weight.to(device, dtype)) for name, weight in read_weights(folder, config))
            model = FusedModel(config, weights, cpu_projection(dtype) if on_cpu else Projection, activations)
        except torch.OutOfMemoryError:
            raise PapaganError(f"The weights do not fit on {device}. Free it, or serve a quantised GGUF.") from None
        # Scoring a whole step holds its logits twice in float32; graphs and activations take the rest.
        working = step_tokens * config.vocab_size * 10 + 2**29
        gpu_bytes = _cuda_room(device, options.gpu_memory) - working if on_cuda else None
        pages = choose_pages(context, config.cache_values_per_token * activations.itemsize, options, gpu_bytes)
        slots = 2 * options.max_sequences + 8
        self.pages = PageTable(slots, pages, context)
        self.runner = Runner(model, Cache(config, self.pages, activations, device))
        if on_cuda:
            from papagan.backends.torch.cuda import accelerate

            self.runner = accelerate(self.runner)
        self.limits = Limits(
            slots,
            step_tokens,
            idle_tokens=pages * PAGE,
            runs_ahead=on_cuda,
            draft_cost=(0.15 if on_cpu else 0.05) if options.drafts else 1.0,
        )
        self.info = EngineInfo(
            backend="torch",
            device=describe_device(device),
            dtype=str(dtype).removeprefix("torch."),
            kernels=self.runner.description,
            parameters=model.parameters,
            weight_bytes=model.weight_bytes,
            vocab_size=min(config.vocab_size, tokenizer_size),
            context=context,
            sequences=options.max_sequences,
            cache_tokens=pages * PAGE,
        )

    def step(self, spans: Sequence[Span], tokens: Tensor | None = None) -> Tensor:
        self.runner.cache.make_copies()
        return self.runner.run(spans, tokens)

    def fork(self, source: int, empty_slot: int, length: int) -> None:
        self.pages.share(source, empty_slot, length)

    def truncate(self, slot: int, length: int) -> None:
        self.pages.truncate(slot, length)

    def close(self) -> None:
        del self.runner


def _cuda_room(device: torch.device, share: float) -> int:
    """Bytes that are both free and within our share of the card."""
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(device)
    return int(min(free, share * total - torch.cuda.memory_reserved(device)))
