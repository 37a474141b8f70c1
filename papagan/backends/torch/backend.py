"""Loads a model folder onto a device and sizes its cache."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from papagan.backends.capacity import choose_context, choose_pages
from papagan.backends.torch.attention import Cache, first_rows
from papagan.backends.torch.calibration import Watched, to_int8
from papagan.backends.torch.fused import FusedModel
from papagan.backends.torch.int8 import int8_projection
from papagan.backends.torch.projection import Projection, cpu_projection, has_fbgemm
from papagan.backends.torch.runner import Runner
from papagan.backends.torch.sampler import sample, to_device
from papagan.checkpoint.folder import read_weights
from papagan.devices import describe_device, has_bfloat16, pick_device
from papagan.engine.backend import Limits, Pending, Pick, Span, StepCost
from papagan.engine.pages import PAGE, PageTable
from papagan.engine.request import EngineInfo
from papagan.errors import PapaganError
from papagan.formats.folder.config import read_config
from papagan.machine import usable_cores
from papagan.model.config import PapaganConfig
from papagan.options import Options
from papagan.tokenizer import Tokenizer


def pick_dtype(device: torch.device, name: str = "auto") -> torch.dtype:
    """The type of the weights. A CPU keeps everything else in float32."""
    if name != "auto":
        return getattr(torch, name)
    if has_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type != "cpu" or has_fbgemm() else torch.float32


class TorchBackend:
    @torch.inference_mode()
    def __init__(self, folder: Path, options: Options, tokenizer: Tokenizer) -> None:
        device = pick_device(options.device)
        if options.adapters or options.quantize == "int4":
            raise PapaganError("The torch back end runs neither --adapter nor --quantize int4.")
        if options.quantize and device.type != "cpu":
            raise PapaganError(f"--quantize int8 is for a CPU. Leave it out to run on {device}, or add --device cpu.")
        if options.quantize and options.dtype != "auto":
            raise PapaganError("--quantize and --dtype both choose the type of the weights. Give one.")
        dtype = pick_dtype(device, options.dtype)
        on_cpu, on_cuda = device.type == "cpu", device.type == "cuda"
        config = read_config(folder)
        context = choose_context(config.context, options)
        step_tokens = max(2048 if on_cuda else 256, options.max_sequences)
        torch.set_num_threads(options.threads or usable_cores())
        if on_cuda:
            torch.cuda.set_device(device)

        try:
            model = _load_int8(folder, config, tokenizer) if options.quantize else _load(folder, config, device, dtype)
        except torch.OutOfMemoryError:
            raise PapaganError(f"The weights do not fit on {device}. Free it, or serve a quantised GGUF.") from None
        # Scoring a whole step holds its logits twice in float32; graphs and activations take the rest.
        working = step_tokens * config.vocab_size * 10 + 2**29
        gpu_bytes = _cuda_room(device, options.gpu_memory) - working if on_cuda else None
        pages = choose_pages(context, config.cache_values_per_token * model.dtype.itemsize, options, gpu_bytes)
        slots = 2 * options.max_sequences + 8
        self.pages = PageTable(slots, pages, context)
        self.runner = Runner(model, Cache(config, self.pages, model.dtype, device))
        if on_cuda:
            from papagan.backends.torch.cuda import accelerate

            self.runner = accelerate(self.runner)
        self.limits = Limits(
            slots,
            step_tokens,
            idle_tokens=pages * PAGE,
            runs_ahead=on_cuda,
            drafts=options.drafts,
            cost=StepCost(dear=0.15) if on_cpu else StepCost(64, 0.01, 0.01),
        )
        self.info = EngineInfo(
            backend="torch",
            device=describe_device(device),
            dtype=options.quantize or str(dtype).removeprefix("torch."),
            kernels=self.runner.description,
            parameters=model.parameters,
            weight_bytes=model.weight_bytes,
            vocab_size=min(config.vocab_size, tokenizer.vocab_size),
            context=context,
            sequences=options.max_sequences,
            cache_tokens=pages * PAGE,
        )

    @torch.inference_mode()
    def step(self, spans: Sequence[Span], picks: Sequence[Pick]) -> Pending:
        self.runner.cache.make_copies()
        logits = self.runner.run(spans, [pick.row for pick in picks], self._tokens(spans))
        # Rows past the tokenizer's last piece only pad the model's matrix.
        self._sampled = sample(logits[:, : self.info.vocab_size].float(), picks)
        return self._sampled

    def _tokens(self, spans: Sequence[Span]) -> Tensor | None:
        """The step's tokens, if some of them are still on the device."""
        following = [(row, span.follows) for span, row in first_rows(spans) if span.follows is not None]
        if not following:
            return None
        device = self.runner.cache.device
        tokens = to_device([token for span in spans for token in span.tokens], device)
        rows, picks = (to_device(part, device) for part in zip(*following, strict=True))
        tokens[rows] = self._sampled.tokens[picks].clamp(min=0)
        return tokens

    def fork(self, source: int, empty_slot: int, length: int) -> None:
        self.pages.share(source, empty_slot, length)

    def truncate(self, slot: int, length: int) -> None:
        self.pages.truncate(slot, length)

    def close(self) -> None:
        del self.runner


def _load(folder: Path, config: PapaganConfig, device: torch.device, dtype: torch.dtype) -> FusedModel:
    weights = ((name, weight.to(device, dtype)) for name, weight in read_weights(folder, config))
    if device.type == "cpu":
        return FusedModel(config, weights, cpu_projection(dtype), torch.float32)
    return FusedModel(config, weights, Projection, dtype)


def _load_int8(folder: Path, config: PapaganConfig, tokenizer: Tokenizer) -> FusedModel:
    kind = int8_projection()
    return to_int8(FusedModel(config, read_weights(folder, config), Watched, torch.float32), tokenizer, kind)


def _cuda_room(device: torch.device, share: float) -> int:
    """Bytes that are both free and within our share of the card."""
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(device)
    return int(min(free, share * total - torch.cuda.memory_reserved(device)))
