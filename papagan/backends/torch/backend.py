"""Loads a model folder onto a device, sizes its cache and runs its steps."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from papagan.backends.capacity import choose_context, choose_pages
from papagan.backends.torch.attention import Cache, cache_dtype
from papagan.backends.torch.cuda import accelerate
from papagan.backends.torch.fused import FusedModel, Fuser
from papagan.backends.torch.runner import Runner
from papagan.backends.torch.sampler import Arriving, Sampled, sample
from papagan.devices import describe_device, has_bfloat16, pick_device, to_device
from papagan.engine.backend import Limits, Pending, Pick, Span, StepCost
from papagan.engine.pages import PAGE, PageTable
from papagan.engine.request import EngineInfo
from papagan.errors import PapaganError
from papagan.formats.adapter import read_low_rank
from papagan.formats.folder.config import read_config
from papagan.formats.folder.tensor_files import read_weights
from papagan.machine import usable_cores
from papagan.model.config import PapaganConfig, parameter_count
from papagan.options import Options
from papagan.tokenizer import Tokenizer

_CUDA_STEP_TOKENS = 2048
_PICKS_AT_ONCE = 256  # bounds the memory that scoring a long prompt takes


def pick_dtype(device: torch.device, config: PapaganConfig, options: Options) -> torch.dtype:
    """The type of the weights and of the products' inputs."""
    if options.dtype != "auto":
        return getattr(torch, options.dtype)
    if device.type == "cpu":
        return torch.float32
    # LayerNorm's bias gives every logit a large common part, which magnifies the rounding of the head's weights:
    # bfloat16 costs Pythia 0.9 % of perplexity. The other families may have been trained to need its range.
    return torch.bfloat16 if has_bfloat16(device) and config.norm != "layer" else torch.float16


def check_options(device: torch.device, options: Options) -> None:
    if options.quantize and (options.quantize != "int8" or device.type != "cuda"):
        raise PapaganError(
            f"The torch back end has no --quantize {options.quantize} on {device.type}, only int8 on CUDA. "
            "A CPU has int8 and int4 with --device cpu --backend native."
        )


def working_bytes(config: PapaganConfig, step_tokens: int = _CUDA_STEP_TOKENS) -> int:
    """What a GPU needs beside weights and cache: the sampler's sorted copies, activations, graphs and libraries."""
    activations = step_tokens * (12 * config.mlp_width + 32 * config.width)
    return 40 * _PICKS_AT_ONCE * config.vocab_size + activations + 2**29


class TorchBackend:
    @torch.inference_mode()
    def __init__(self, folder: Path, options: Options, tokenizer: Tokenizer) -> None:
        device = pick_device(options.device)
        check_options(device, options)
        on_cuda = device.type == "cuda"
        config = read_config(folder)
        context = choose_context(config.context, options)
        step_tokens = max(_CUDA_STEP_TOKENS if on_cuda else 256, options.max_sequences)
        torch.set_num_threads(options.threads or usable_cores())
        if on_cuda:
            torch.cuda.set_device(device)

        model = _load(folder, config, device, options)
        gpu_bytes = cuda_room(device, options.gpu_memory) - working_bytes(config, step_tokens) if on_cuda else None
        token_bytes = config.cache_values_per_token * cache_dtype(model.dtype).itemsize
        pages = choose_pages(context, token_bytes, options, gpu_bytes)
        slots = 2 * options.max_sequences + 8
        self.pages = PageTable(slots, pages, context)
        self.runner = Runner(model, Cache(config, self.pages, cache_dtype(model.dtype), device))
        if on_cuda and options.kernels:
            self.runner = accelerate(self.runner)
        self._picked = torch.empty(0, dtype=torch.long, device=device)  # the tokens of the step before
        self.limits = Limits(
            slots,
            step_tokens,
            idle_tokens=pages * PAGE,
            runs_ahead=on_cuda,
            drafts=options.drafts,
            cost=StepCost(dear=0.15) if device.type == "cpu" else StepCost(64, 0.01, 0.01),
        )
        self.info = EngineInfo(
            backend="torch",
            device=describe_device(device),
            dtype=options.quantize or str(model.dtype).removeprefix("torch."),
            kernels=self.runner.description,
            parameters=parameter_count(config),
            weight_bytes=self.runner.model.weight_bytes,
            vocab_size=min(config.vocab_size, tokenizer.vocab_size),
            context=context,
            sequences=options.max_sequences,
            cache_tokens=pages * PAGE,
        )

    @torch.inference_mode()
    def step(self, spans: Sequence[Span], picks: Sequence[Pick]) -> Pending:
        self.runner.cache.make_copies()
        adapters = None
        if any(span.adapter for span in spans):
            numbers = np.repeat([span.adapter for span in spans], [len(span.tokens) for span in spans])
            adapters = to_device(numbers, self.runner.cache.device)
        hidden = self.runner.hidden(spans, self._tokens(spans), adapters)
        sampled = self._sample(hidden, adapters, picks)
        self._picked = sampled.tokens
        return Arriving(sampled)

    def _tokens(self, spans: Sequence[Span]) -> Tensor:
        """The step's tokens, some of which may still be on the device."""
        tokens: list[int] = []
        following = []
        for span in spans:
            if span.follows is not None:
                following.append((len(tokens), span.follows))
            tokens += span.tokens
        ids = to_device(np.array(tokens, np.int64), self._picked.device)
        if following:
            rows, picks = to_device(np.array(following).T, ids.device)
            # A failed pick's id would be a bad address, which ends a CUDA process.
            ids.index_copy_(0, rows, self._picked.index_select(0, picks).clamp_(min=0))
        return ids

    def _sample(self, hidden: Tensor, adapters: Tensor | None, picks: Sequence[Pick]) -> Sampled:
        if not picks:
            nothing = hidden.new_empty(0, 0)
            return Sampled(nothing.flatten().long(), nothing.flatten(), nothing.long(), nothing)
        if len(picks) < len(hidden):
            rows = to_device(np.array([pick.row for pick in picks]), hidden.device)
            hidden = hidden.index_select(0, rows)
            adapters = None if adapters is None else adapters.index_select(0, rows)
        vocab = self.info.vocab_size  # rows past the tokenizer's last piece only pad the model's matrix
        alternatives = min(vocab, max(pick.logprobs or 0 for pick in picks))
        parts = []
        for start in range(0, len(picks), _PICKS_AT_ONCE):
            some = slice(start, start + _PICKS_AT_ONCE)
            logits = self.runner.model.logits(hidden[some], None if adapters is None else adapters[some])
            parts.append(sample(logits[:, :vocab].contiguous(), picks[some], alternatives))
        return parts[0] if len(parts) == 1 else Sampled(*map(torch.cat, zip(*parts, strict=True)))

    def fork(self, source: int, empty_slot: int, length: int) -> None:
        self.pages.share(source, empty_slot, length)

    def truncate(self, slot: int, length: int) -> None:
        self.pages.truncate(slot, length)

    def close(self) -> None:
        del self.runner


def _load(folder: Path, config: PapaganConfig, device: torch.device, options: Options) -> FusedModel:
    adapters = [read_low_rank(Path(path).expanduser(), config, folder) for path in options.adapters.values()]
    fuser = Fuser(config, read_weights(folder, config), pick_dtype(device, config, options), device, adapters)
    try:
        return fuser.model(int8=options.quantize == "int8")
    except torch.OutOfMemoryError:
        smaller = "a smaller model" if options.quantize else "with --quantize int8"
        raise PapaganError(f"The weights do not fit on {device}. Free it, or serve {smaller}.") from None


def cuda_room(device: torch.device, share: float) -> int:
    """Bytes that are both free and within our share of the card."""
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(device)
    return int(min(free, share * total - torch.cuda.memory_reserved(device)))
