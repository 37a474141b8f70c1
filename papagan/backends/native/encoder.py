"""The model of `papagan.model.encoder` on the compiled kernels."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from papagan.backends.native.graph import Batch, Cache, Floats, Graph, Linear, Norm, scratch_bytes
from papagan.backends.native.library import MODULES, open_library
from papagan.backends.native.records import CHUNK
from papagan.backends.native.threads import Threads
from papagan.backends.native.weights import Matrix, Packer, chunks_for
from papagan.engine.pages import pages_for
from papagan.machine import usable_cores
from papagan.model.encoder_config import EncoderConfig
from papagan.options import Options

_STEP_TOKENS = 256  # few enough that activations stay in the processor's caches; one longer text runs alone
Ints = NDArray[np.int32]


class NativeEncoder:
    batch_tokens = 2048

    def __init__(self, config: EncoderConfig, arrays: Iterable[tuple[str, NDArray[Any]]], options: Options) -> None:
        library = open_library()
        library.prepare(*MODULES)
        self._config, head_width = config, config.width // config.heads
        scratch = scratch_bytes(max(config.width, config.mlp_width), head_width, config.positions)
        self._threads = Threads(library, options.threads or usable_cores(), scratch)
        self._matrices: dict[str, Matrix] = {}
        self._arrays: dict[str, Floats] = {}
        packer = Packer(self._threads)
        dtype = "int8" if options.quantize else options.dtype
        if dtype == "auto":  # bfloat16 is the nearer to float32, but it is fast only with instructions of its own
            dtype = "bfloat16" if library.isa.bfloat_dot else "int8"
        for name, array in arrays:
            if name == "embed.weight":
                self._matrices[name] = packer.floats(array)
            elif array.ndim == 1 or not name.startswith("blocks."):
                self._arrays[name] = array.astype(np.float32)
            elif dtype == "int8":
                self._matrices[name] = packer.quantised(packer.floats(array, lasting=False), "Q8_0")
            else:
                self._matrices[name] = packer.floats(array.astype(dtype))
        held: list[NDArray[Any]] = [*(matrix.data for matrix in self._matrices.values()), *self._arrays.values()]
        self.weight_bytes = sum(array.nbytes for array in held)
        self.name = f"native, {dtype}, {library.isa.name}"

        tokens = max(_STEP_TOKENS, config.positions)
        self._batch = Batch(tokens, np.zeros((_STEP_TOKENS, pages_for(config.positions)), np.int32), config.heads)
        self._extra = np.zeros((tokens, config.width), np.float32)
        # No layer's keys are needed after it, so all share one cache.
        cache = Cache(_STEP_TOKENS + pages_for(tokens), 1, config.heads, head_width, 4)
        self._graph = self._build(Graph(library, self._batch, cache, config.width, causal=False))

    def _build(self, graph: Graph) -> Graph:
        def linear(module: str) -> Linear:
            return Linear(self._matrices[f"{module}.weight"], self._arrays[f"{module}.bias"])

        def norm(module: str) -> Norm:
            return Norm("layer", self._config.norm_eps, *(self._arrays[f"{module}.{p}"] for p in ("weight", "bias")))

        graph.embed(self._matrices["embed.weight"], self._extra)
        x = graph.norm("input", norm("embed_norm"), in_place=True)
        for layer in range(self._config.layers):
            block = f"blocks.{layer}"
            attended = graph.attend(x, [linear(f"{block}.attn.{part}") for part in "qkv"], 0)
            graph.project(attended, [linear(f"{block}.attn.o")], graph.stream, add=True)
            x = graph.norm("input", norm(f"{block}.attn_norm"), in_place=True)
            x = graph.activate(x, self._config.mlp, linear(f"{block}.mlp.up"))
            graph.project(x, [linear(f"{block}.mlp.down")], graph.stream, add=True)
            x = graph.norm("input", norm(f"{block}.mlp_norm"), in_place=True)
        return graph

    def hidden_states(self, ids: Ints, type_ids: Ints, positions: Ints, lengths: Ints) -> Floats:
        """A row for each token of texts that lie end to end."""
        out = np.empty((len(ids), self._config.width), np.float32)
        ends, first = np.cumsum(lengths), 0
        while first < len(lengths):
            start = ends[first] - lengths[first]
            last = max(first + 1, int(np.searchsorted(ends, start + _STEP_TOKENS, "right")))
            part = slice(start, ends[last - 1])
            extra = self._arrays["position.weight"][positions[part]] + self._arrays["token_type.weight"][type_ids[part]]
            out[part] = self._step(ids[part], extra, lengths[first:last].tolist())
            first = last
        return out

    def _step(self, ids: Ints, extra: Floats, lengths: list[int]) -> Floats:
        batch, count, width, page = self._batch, len(ids), self._config.width, 0
        for slot, length in enumerate(lengths):
            batch.table[slot, : pages_for(length)] = range(page, page + pages_for(length))
            page += pages_for(length)
        batch.load(ids, [(slot, 0, length) for slot, length in enumerate(lengths)])
        self._extra[:count] = extra
        self._threads.run(self._graph)
        shape = chunks_for(width), int(batch.rows.record[1]), CHUNK
        tiles = self._graph.stream.view(np.float32)[: np.prod(shape)].reshape(shape)
        return tiles[:, :count].swapaxes(0, 1).reshape(count, -1)[:, :width]

    def close(self) -> None:
        self._threads.close()
