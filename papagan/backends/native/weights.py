"""Matrices packed for the kernels, in memory of our own: nothing that happens to a file later can change them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from papagan.backends.native.kernels.layouts import LAYOUTS, Layout
from papagan.backends.native.records import CHUNK, PACK, PANEL, QUANTISE, Rounding
from papagan.backends.native.threads import Program, Threads, allocate

_SLAB = 2**27  # small matrices share huge pages
_FLOAT_LAYOUTS = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}


def chunks_for(width: int) -> int:
    return -(-width // CHUNK)


def padded(vector: NDArray[Any]) -> NDArray[np.float32]:
    """As float32, in whole chunks."""
    out = np.zeros(chunks_for(len(vector)) * CHUNK, np.float32)
    out[: len(vector)] = vector
    return out


@dataclass(frozen=True)
class Matrix:
    layout: Layout
    rows: int
    blocks: int  # in a row
    data: NDArray[np.uint8]
    rounding: Rounding  # of what it multiplies

    @property
    def panels(self) -> int:
        return -(-self.rows // PANEL)

    @property
    def panel_bytes(self) -> int:
        return self.blocks * self.layout.size * PANEL

    @property
    def width(self) -> int:
        return self.blocks * self.layout.weights


class Packer:
    def __init__(self, threads: Threads) -> None:
        self._threads, self._library = threads, threads.library
        self._free = self._untouched = np.empty(0, np.uint8)

    def floats(self, array: NDArray[Any], *, lasting: bool = True) -> Matrix:
        if array.dtype.name not in _FLOAT_LAYOUTS:
            array = array.astype(np.float32)
        if array.shape[1] % CHUNK:
            array = np.pad(array, [(0, 0), (0, -array.shape[1] % CHUNK)])
        return self.blocks(
            _FLOAT_LAYOUTS[array.dtype.name], np.ascontiguousarray(array).view(np.uint8), lasting=lasting
        )

    def blocks(self, kind: str, source: NDArray[np.uint8], *, lasting: bool = True) -> Matrix:
        """`source` has a row of GGUF blocks for each row of the matrix."""
        layout, (rows, row_bytes) = LAYOUTS[kind], source.shape
        size = -(-rows // PANEL) * PANEL * row_bytes
        rounding = Rounding.INT8 if layout.factors else Rounding.FLOAT32
        if kind == "BF16" and self._library.isa.bfloat_dot:
            rounding = Rounding.BFLOAT16
        matrix = Matrix(
            layout, rows, row_bytes // layout.size, self._take(size) if lasting else allocate(size), rounding
        )
        shape = {"rows": rows, "row_bytes": row_bytes, "blocks": matrix.blocks, "size": layout.size}
        places = {"half_at": layout.half_at, "fifth_bits_at": layout.fifth_bits_at, "out": matrix.data}
        self._run("packing.pack", PACK, shape | places | {"source": np.ascontiguousarray(source)}, matrix.panels)
        return matrix

    def quantised(self, source: Matrix, kind: str, importance: NDArray[np.float32] | None = None) -> Matrix:
        """`source` holds floats. `importance` says how much an error in each column matters."""
        layout = LAYOUTS[kind]
        out = np.empty((source.rows, source.width // layout.weights * layout.size), np.uint8)
        fields = {
            "row": self._library.row(source.layout),
            "source": source.data,
            "blocks": source.blocks,
            "panel_bytes": source.panel_bytes,
            "importance": padded(np.ones(source.width) if importance is None else importance),
            "largest": layout.largest,
            "weights": layout.weights,
            "size": layout.size,
            "out": out,
        }
        self._run("quantise.quantise", QUANTISE, fields, source.rows)
        return self.blocks(kind, out)

    def _run(self, operation: str, dtype: np.dtype, fields: dict[str, Any], items: int) -> None:
        program = Program(self._library)
        program.add(operation, program.records(dtype, fields), items)
        self._threads.run(program)

    def _take(self, size: int) -> NDArray[np.uint8]:
        if size > len(self._free):
            self._free = self._untouched = allocate(max(size, _SLAB))
        taken, self._free = self._free[:size], self._free[size:]
        fresh = len(self._untouched) - len(self._free)
        if fresh > 0:
            self._untouched = self._untouched[self._threads.touch(self._untouched, fresh) :]
        return taken
