"""Lists of compiled operations, and the threads that run them."""

import ctypes
import mmap
import threading
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from papagan.backends.native.library import Library
from papagan.backends.native.records import HUGE_PAGE, OP, POOL

_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)


def allocate(size: int, *, huge: bool = True) -> NDArray[np.uint8]:
    """Zeroed, aligned memory that costs nothing until it is touched."""
    memory = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if huge and size >= HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # a kernel built without them
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


class Program:
    """Operations in order. It keeps alive every array whose address they hold."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self._ops: list[tuple[int, int, int, int]] = []
        self._held: list[NDArray[Any]] = []
        self._address = 0

    def address(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value or 0
        self._held.append(value)
        return value.ctypes.data

    def records(self, dtype: np.dtype, *rows: dict[str, Any]) -> NDArray[Any]:
        """An array stands for its address, and a field that is left out is 0."""
        assert dtype.names is not None and all(row.keys() <= set(dtype.names) for row in rows)
        return np.array([tuple(self.address(row.get(name)) for name in dtype.names) for row in rows], dtype)

    def add(self, operation: str, arguments: NDArray[Any], times: int = 1, count: NDArray[Any] | None = None) -> None:
        """`operation` is `module.entry`. Its items are `times` the number that `count` holds when it runs."""
        run = self.library.operation(*operation.split("."))
        self._ops.append((run, self.address(arguments), self.address(count), times))
        self._address = 0

    def table(self) -> tuple[int, int]:
        """The address and the length of the list."""
        self._address = self._address or self.address(np.array(self._ops, OP))
        return self._address, len(self._ops)


class Threads:
    """The caller's thread and some followers, which sleep once no program has run for a millisecond or so."""

    def __init__(self, library: Library, count: int, scratch_bytes: int) -> None:
        self.library, self.count = library, count
        self._lead, self._follow = (_ENTRY(library.operation("pool", name)) for name in ("lead", "follow"))
        self._pool = allocate(POOL.itemsize).view(np.int64)
        self._scratch = [allocate(scratch_bytes, huge=False) for _ in range(count)]
        self._addresses = self._pool.ctypes.data, self._scratch[0].ctypes.data
        self._closed = False
        self._asleep: deque[threading.Lock] = deque()
        self._followers = [
            threading.Thread(target=self._keep_following, args=[scratch], name="papagan-kernels", daemon=True)
            for scratch in self._scratch[1:]
        ]
        for follower in self._followers:
            follower.start()

    def run(self, program: Program, *, alone: bool = False) -> None:
        self._pool[:3] = *program.table(), 1 if alone else self.count
        if not alone:
            self._wake()
        self._lead(*self._addresses)

    def touch(self, memory: NDArray[np.uint8], size: int) -> int:
        """Have the system map at least the first `size` bytes, each thread some pages. Returns how many it did."""
        pages = -(-size // HUGE_PAGE)
        pages = min(pages + -pages % self.count, len(memory) // HUGE_PAGE)
        program = Program(self.library)
        program.add("packing.touch", memory, pages)
        self.run(program)
        return min(len(memory), max(size, pages * HUGE_PAGE))

    def close(self) -> None:
        self._closed = True
        self._wake()
        for follower in self._followers:
            follower.join()

    def _wake(self) -> None:
        while self._asleep:
            self._asleep.pop().release()

    def _keep_following(self, scratch: NDArray[np.uint8]) -> None:
        bell, address = threading.Lock(), scratch.ctypes.data
        bell.acquire()
        while True:
            self._asleep.append(bell)
            if self._closed:
                return
            bell.acquire()
            self._follow(self._addresses[0], address)
