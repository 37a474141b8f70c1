"""Whole steps as CUDA graphs, one for each of a few sizes."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from papagan.backends.torch.attention import SHORT_SPAN, Cache
from papagan.backends.torch.fused import FusedModel
from papagan.backends.torch.launch import TOKEN, KernelAttention, KernelProjection, gathered_spans, make_plan
from papagan.backends.torch.runner import Runner, wanted_rows
from papagan.backends.torch.sampler import to_device
from papagan.engine.backend import Span

SIZES = (1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 160, 192, 256)  # tokens in a step


def capture(step: Callable[[], Tensor], pool: tuple[int, int]) -> Callable[[], Tensor]:
    """`step` as one launch. Its result lives in the graph's memory, until any graph of the pool runs again."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # kernels compile and libraries allocate now, since they may not in a capture
        step()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool, stream=stream, capture_error_mode="thread_local"):  # type: ignore[arg-type]
        logits = step()

    def replay() -> Tensor:
        graph.replay()
        return logits

    return replay


class GraphRunner(Runner):
    def __init__(
        self, model: FusedModel, cache: Cache, record: Callable[[Callable[[], Tensor]], Callable[[], Tensor]]
    ) -> None:
        fused = model.with_projections(lambda old: KernelProjection(old.weight, old.bias, old.norm, old.activation))
        super().__init__(fused, cache)
        self.description = "CUDA graphs with Triton kernels"
        self._plan = make_plan(cache, [], SIZES[-1], 0).to(cache.device)
        # Largest first, so that the others fit in the memory that it leaves in the pool.
        self._graphs = {size: record(partial(self._step, self._plan[:size])) for size in reversed(SIZES)}

    def _step(self, plan: Tensor) -> Tensor:
        return self.model.head(self.model.hidden(plan[:, TOKEN], KernelAttention(self.cache, plan))).float()

    def run(self, spans: Sequence[Span], rows: Sequence[int], tokens: Tensor | None = None) -> Tensor:
        count = sum(len(span.tokens) for span in spans)
        size = next((size for size in SIZES if size >= count), None)
        if size is None:  # a large prefill: launches no longer matter, and long spans deserve tensor cores
            plan = to_device(make_plan(self.cache, spans, count, SHORT_SPAN), self.cache.device)
            attention = KernelAttention(self.cache, plan, gathered_spans(self.cache, spans, SHORT_SPAN))
            hidden = self.model.hidden(plan[:, TOKEN] if tokens is None else tokens, attention)
            return self.logits(wanted_rows(hidden, rows))
        plan = make_plan(self.cache, spans, size, size)
        self._plan[:size].copy_(plan.pin_memory() if self._plan.is_cuda else plan, non_blocking=True)
        if tokens is not None:
            self._plan[:count, TOKEN] = tokens
        return wanted_rows(self._graphs[size]()[:count], rows)
