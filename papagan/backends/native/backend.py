"""Loads a model folder or a GGUF for the compiled kernels, and runs each step as one call."""

import os
import sys
import threading
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from papagan.backends.capacity import choose_context, choose_pages
from papagan.backends.native.decoder import Weights, add_adapter, add_decoder, pack_weights, quantise, rope_turns
from papagan.backends.native.graph import Batch, Cache, Floats, Graph, Rows, scratch_bytes
from papagan.backends.native.kernels.layouts import LAYOUTS
from papagan.backends.native.library import MODULES, open_library
from papagan.backends.native.sampler import Sampler, sampler_scratch_bytes
from papagan.backends.native.threads import Threads
from papagan.backends.native.weights import Packer
from papagan.engine.backend import FAILED, Limits, Pick, Picked, Span, StepCost
from papagan.engine.pages import PAGE, PageTable
from papagan.engine.request import EngineInfo
from papagan.errors import PapaganError
from papagan.formats.adapter import read_low_rank
from papagan.formats.folder.arrays import read_arrays
from papagan.formats.folder.config import read_config
from papagan.formats.gguf.read_model import GgufModel, read_model
from papagan.machine import free_memory, usable_cores
from papagan.model.config import PapaganConfig, parameter_count
from papagan.options import Options

_STEP_TOKENS = 256
_WORTH_THREADS = 2**23  # multiplications in a step; below this, handing work over costs more than it saves
_WORTH_A_DRAFT_COPY = 2**28  # bytes of weights; below this, a step does not mostly wait for memory


class NativeBackend:
    def __init__(self, path: Path, options: Options, vocabulary: int) -> None:
        source = path if path.is_dir() else read_model(path, LAYOUTS)
        self._library = library = open_library()
        library.prepare(*MODULES)
        config = source.config if isinstance(source, GgufModel) else read_config(source)
        context, vocabulary = choose_context(config.context, options), min(config.vocab_size, vocabulary)
        widest = max(config.width, config.mlp_width, config.heads * config.head_dim)
        self._scratch_bytes = scratch_bytes(widest, config.head_dim, context) + sampler_scratch_bytes(vocabulary)
        self._threads = Threads(library, options.threads or usable_cores(), self._scratch_bytes)
        try:
            self._load(source, config, options, context, vocabulary)
        except BaseException:
            self._threads.close()
            raise

    def _load(
        self, source: Path | GgufModel, config: PapaganConfig, options: Options, context: int, vocabulary: int
    ) -> None:
        packer = Packer(self._threads)
        if isinstance(source, GgufModel):
            weights, slowdown = pack_weights(config, source.weights(), packer), source.rope_slowdown
        else:
            stored = read_arrays(source, config, mapped=True)
            weights, slowdown = pack_weights(config, stored, packer, options.dtype, options.quantize), None
        self._embedding_changes = _load_adapters(source, options, weights, packer)

        item = 4 if options.dtype == "float32" else 2
        pages = choose_pages(context, config.cache_values_per_token * item, options)
        slots, step_tokens = 2 * options.max_sequences + 8, max(_STEP_TOKENS, options.max_sequences)
        self.pages = PageTable(slots, pages, context)
        self._cache = Cache(pages, config.layers, config.n_kv_heads, config.head_dim, item)
        self._touched = 0  # bytes of the cache
        self._batch = Batch(step_tokens, self.pages.table, config.heads, len(options.adapters))
        self._sampler = Sampler(Rows(step_tokens, len(options.adapters)), vocabulary)
        self._chosen = np.zeros(step_tokens, np.int32)
        self._extra = np.zeros((step_tokens, config.width), np.float32) if self._embedding_changes else None
        self._turns = rope_turns(config, context, slowdown)
        self._weights, self._graph, self._has_adapters = weights, self._build(weights), bool(options.adapters)

        main = weights.matrices["blocks.0.mlp.up.weight"]
        self._draft_graph: Graph | None = None
        self._closed = False
        self._copier = threading.Thread(target=self._make_copy, name="papagan-draft-copy", daemon=True)
        if options.drafts and not main.layout.factors and _WORTH_A_DRAFT_COPY <= weights.nbytes < free_memory():
            self._copier.start()
        cost = StepCost(6, 0.03, 0.12) if self._library.isa.lanes == 16 else StepCost(4, 0.06, 0.2)
        self.limits = Limits(slots, step_tokens, pages * PAGE, drafts=options.drafts, cost=cost)
        dtype = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}.get(main.layout.name, options.quantize)
        self.info = EngineInfo(
            backend="native",
            device="cpu",
            dtype=source.file_type if isinstance(source, GgufModel) else "float32" if item == 4 else str(dtype),
            kernels=f"{self._library.isa.name}, {self._threads.count} thread{'s' * (self._threads.count > 1)}",
            parameters=parameter_count(config),
            weight_bytes=weights.nbytes,
            vocab_size=vocabulary,
            context=context,
            sequences=options.max_sequences,
            cache_tokens=pages * PAGE,
        )

    def _build(self, weights: Weights) -> Graph:
        graph = Graph(self._library, self._batch, self._cache, weights.config.width, causal=True)
        logits = add_decoder(graph, weights, self._turns, (self._sampler.rows, self._chosen), self._extra)
        self._sampler.add_to(graph, rows=self._sampler.rows.record, logits=logits)
        return graph

    def step(self, spans: Sequence[Span], picks: Sequence[Pick]) -> Picked:
        return self._run(self._graph, spans, picks)

    def draft(self, span: Span, picks: Sequence[Pick]) -> list[int]:
        if self._draft_graph is None:
            return []
        guesses: list[int] = []
        for pick in picks:
            token = int(self._run(self._draft_graph, [span], [pick]).tokens[0])
            if token == FAILED:
                break
            guesses.append(token)
            span = span._replace(start=span.start + 1, tokens=[token])
        return guesses

    def fork(self, source: int, empty_slot: int, length: int) -> None:
        self.pages.share(source, empty_slot, length)

    def truncate(self, slot: int, length: int) -> None:
        self.pages.truncate(slot, length)

    def close(self) -> None:
        self._closed = True
        if self._copier.is_alive():
            self._copier.join()
        self._threads.close()
        del self._graph, self._draft_graph, self._weights, self._cache, self._batch

    def _run(self, graph: Graph, spans: Sequence[Span], picks: Sequence[Pick]) -> Picked:
        # Freed pages are used again first, so those in use reach about this far.
        fresh = (self.pages.total - self.pages.free) * self._cache.pages.strides[0] - self._touched
        if fresh > 0:
            self._touched += self._threads.touch(self._cache.pages.reshape(-1)[self._touched :], fresh)
        for source, target in self.pages.copies:
            self._cache.pages[target] = self._cache.pages[source]
        self.pages.copies.clear()
        rows, order = [pick.row for pick in picks], None
        if self._has_adapters:
            spans, rows, order = self._sort_by_adapter(spans, rows)
            picks = [picks[index] for index in order]
        tokens = [token for span in spans for token in span.tokens]
        self._batch.load(tokens, [(span.slot, span.start, len(span.tokens)) for span in spans])
        self._chosen[: len(rows)] = rows
        if self._extra is not None:
            self._change_embeddings(self._extra, spans)
        self._sampler.ask(picks)
        self._threads.run(graph, alone=len(tokens) * self.info.parameters < _WORTH_THREADS)
        picked = self._sampler.answer(picks)
        return picked if order is None else Picked._make(part[np.argsort(order)] for part in picked)

    def _sort_by_adapter(self, spans: Sequence[Span], rows: list[int]) -> tuple[list[Span], list[int], list[int]]:
        """Each adapter's rows come together. Returns the spans, the picks' rows, and the picks' new order."""
        row_adapters = np.repeat([span.adapter for span in spans], [len(span.tokens) for span in spans])
        moved = np.argsort(np.argsort(row_adapters, kind="stable"))[rows]
        counts = np.bincount(row_adapters, minlength=len(self._batch.rows.adapter_starts) - 1)
        starts, sorted_rows = [0, *accumulate(counts.tolist())], sorted(moved.tolist())
        self._batch.rows.adapter_starts[:] = starts
        self._sampler.rows.adapter_starts[:] = [bisect_left(sorted_rows, start) for start in starts]
        return sorted(spans, key=lambda span: span.adapter), sorted_rows, np.argsort(moved).tolist()

    def _change_embeddings(self, extra: Floats, spans: Sequence[Span]) -> None:
        for row, (adapter, token) in enumerate((span.adapter, token) for span in spans for token in span.tokens):
            pair = self._embedding_changes.get(adapter)
            extra[row] = 0 if pair is None else pair[1][token] @ pair[0]

    def _make_copy(self) -> None:
        """A 4-bit copy to draft with, made on threads that yield to any other work."""
        if sys.platform == "linux":  # only there does a thread have a priority of its own
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
        exact, matrices = self._weights, dict(self._weights.matrices)
        with closing(Threads(self._library, self._threads.count, self._scratch_bytes)) as threads:
            packer = Packer(threads)
            for name, matrix in exact.matrices.items():
                if self._closed:
                    return
                if name != "embed.weight" and not matrix.layout.factors:
                    matrices[name] = quantise(exact, name, matrix, packer, "draft")
        self._draft_graph = self._build(replace(exact, matrices=matrices))


def _load_adapters(
    source: Path | GgufModel, options: Options, weights: Weights, packer: Packer
) -> dict[int, tuple[Floats, Floats]]:
    """Adds the adapters to `weights`, and returns their changes to the embedding, which no product can make."""
    changes = {}
    for number, folder in enumerate(options.adapters.values(), 1):
        pairs = read_low_rank(Path(folder), weights.config, source if isinstance(source, Path) else _no_base)
        if "embed.weight" in pairs:
            changes[number] = pairs.pop("embed.weight")
        add_adapter(weights, number, pairs, packer, np.float32 if options.dtype == "float32" else np.float16)
    return changes


def _no_base(name: str) -> Floats:
    raise PapaganError(f"This adapter replaces rows of {name}, so it needs the base model's folder, not a GGUF.")
