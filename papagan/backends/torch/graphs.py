"""Steps on the Triton kernels: as one CUDA graph up to 256 tokens, and launch by launch beyond."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import torch
from torch import Tensor

from papagan.backends.torch.attention import Cache
from papagan.backends.torch.fused import FusedModel
from papagan.backends.torch.kernels.attention import SHORT_SPAN, KernelAttention, make_plan, most_tiles
from papagan.backends.torch.kernels.products import KernelProjection
from papagan.backends.torch.runner import Runner
from papagan.devices import pinned, to_device
from papagan.engine.backend import Span

SIZES = (1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 160, 192, 256)  # tokens in a step

Step = Callable[[], Tensor]


class Recorder:
    """Turns a step into one launch, whose result is good until any of the recorder's graphs runs again."""

    def __init__(self) -> None:
        # One stream for all: cuBLAS keeps a workspace for each, and the pool reuses memory only within one.
        self._stream = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, step: Step) -> Step:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):  # kernels compile and libraries allocate now: a capture forbids it
            step()
        torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"):
            result = step()

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay


class GraphRunner(Runner):
    description = "CUDA graphs with Triton kernels"

    def __init__(self, model: FusedModel, cache: Cache, record: Callable[[Step], Step]) -> None:
        super().__init__(model.with_projections(lambda plain: KernelProjection(**vars(plain))), cache)
        # The graphs read their inputs from these.
        self._plan = to_device(make_plan(cache, [], SIZES[-1])[0], cache.device)
        self._tokens = torch.zeros(SIZES[-1], dtype=torch.long, device=cache.device)
        self._adapters = torch.zeros_like(self._tokens)
        self._graphs: dict[tuple[int, bool, bool], Step] = {}
        # Largest first, so that the others fit in the memory that it leaves in the pool.
        for size, prompts, adapted in product(reversed(SIZES), (True, False), (True, False)):
            if (size > SHORT_SPAN or not prompts) and (model.adapters or not adapted):
                self._graphs[size, prompts, adapted] = record(partial(self._step, size, prompts, adapted))

    def _step(self, size: int, prompts: bool, adapted: bool) -> Tensor:
        attention = KernelAttention(self.cache, self._plan[:size], most_tiles(size) if prompts else 0, self.model.dtype)
        return self.model.hidden(self._tokens[:size], attention, self._adapters[:size] if adapted else None)

    def hidden(self, spans: Sequence[Span], tokens: Tensor, adapters: Tensor | None = None) -> Tensor:
        count = len(tokens)
        size = next((size for size in SIZES if size >= count), count)
        plan, tiles = make_plan(self.cache, spans, size)
        if size > SIZES[-1]:
            attention = KernelAttention(self.cache, to_device(plan, self.cache.device), tiles, self.model.dtype)
            return self.model.hidden(tokens, attention, adapters)
        self._plan[:size].copy_(pinned(plan, self.cache.device), non_blocking=True)
        self._tokens[:count] = tokens
        if adapters is not None:
            self._adapters[:count] = adapters
        return self._graphs[size, tiles > 0, adapters is not None]()[:count]
