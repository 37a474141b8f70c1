"""Compiles the kernels and operations once for a processor and version, keeps their machine code, and loads it.

A start that finds the code needs only LLVM's loader. Numba itself, which takes a second and 100 MB, runs in short-lived
processes of its own.
"""

import hashlib
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from papagan.backends.native.kernels.attention import emit_attention
from papagan.backends.native.kernels.layouts import Layout
from papagan.backends.native.kernels.products import emit_product, emit_row
from papagan.backends.native.kernels.rounding import emit_rounding
from papagan.backends.native.records import Rounding
from papagan.backends.native.target import Target, find_target
from papagan.engine.backend import FAILED
from papagan.engine.pages import PAGE
from papagan.files import write_aside
from papagan.machine import cache_folder, usable_cores
from papagan.sampling import GREEDY_BELOW

log = logging.getLogger(__name__)

MODULES = ("sampling", "quantise", "attention", "layers", "pool", "packing")  # the slowest to compile first


class Library:
    """Gives the address of each function, which stays valid for as long as the process lives."""

    def __init__(self, target: Target) -> None:
        self.target, self.isa = target, target.instructions
        self.folder = cache_folder() / "kernels" / target.cpu
        self._versions = {part: _version(target, part) for part in ("ops", "kernels")}
        self._loaded: dict[str, llvm.ExecutionEngine] = {}
        self._unsaved: dict[str, bytes] = {}
        self._lock = threading.RLock()

    def prepare(self, *modules: str) -> None:
        """Compile those modules of operations that were not compiled before, side by side."""
        with self._lock:
            missing = [name for name in modules if not (name in self._unsaved or self._path(name).exists())]
            if missing:
                log.info("Compiling %s kernels. This happens once, and takes a few seconds.", self.isa.name)
                with ThreadPoolExecutor(usable_cores()) as pool:
                    for name, code in zip(missing, pool.map(_run_numba, missing), strict=True):
                        self._save(name, code)

    def operation(self, module: str, name: str) -> int:
        if module not in self._loaded:
            self.prepare(module)
        return self._function(module, name)

    def product(self, layout: Layout, rounding: Rounding) -> int:
        return self._function(
            f"product-{layout.name}-{rounding.name}", "product", emit_product, self.isa, layout, rounding
        )

    def row(self, layout: Layout) -> int:
        return self._function(f"row-{layout.name}", "row", emit_row, layout)

    def rounding(self, rounding: Rounding) -> int:
        return self._function(f"round-{rounding.name}", "round", emit_rounding, rounding)

    def attention(self, name: str, width: int, item: int) -> int:
        return self._function(f"attention-{width}-{item}", name, emit_attention, self.isa, width, item)

    def _function(self, file: str, name: str, emit: Callable[..., None] | None = None, *arguments: Any) -> int:
        with self._lock:
            if file not in self._loaded:
                if emit is not None and not self._path(file).exists():
                    module = ir.Module()
                    emit(module, *arguments)
                    self._save(file, self.target.assemble(llvm.parse_assembly(str(module)), vectorise=False))
                engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self.target.machine())
                engine.add_object_file(
                    llvm.ObjectFileRef.from_data(self._unsaved.get(file) or self._path(file).read_bytes())
                )
                engine.finalize_object()
                self._loaded[file] = engine
            return self._loaded[file].get_function_address(name)

    def _path(self, file: str) -> Path:
        return self.folder / self._versions["ops" if file in MODULES else "kernels"] / f"{file}.o"

    def _save(self, file: str, code: bytes) -> None:
        try:
            with write_aside(self._path(file)) as draft:
                draft.write_bytes(code)
        except OSError as error:
            if not self._unsaved:
                log.warning(
                    "Kernels will be compiled at every start (%s). Set PAPAGAN_CACHE to a writable folder.", error
                )
            self._unsaved[file] = code


def _version(target: Target, part: str) -> str:
    """A digest of all that the machine code of `part` depends on."""
    here = Path(__file__).parent
    digest = hashlib.sha256(repr((llvmlite.__version__, sorted(target.features), PAGE, FAILED, GREEDY_BELOW)).encode())
    for source in (here / "records.py", here / "target.py", *sorted((here / part).glob("*.py"))):
        digest.update(source.read_bytes())
    return f"{part}-{digest.hexdigest()[:16]}"


def _run_numba(module: str) -> bytes:
    # Numba's own optimiser is off: its output is optimised once, as a whole.
    settings = {"NUMBA_OPT": "0", "NUMBA_LOOP_VECTORIZE": "0", "NUMBA_DISABLE_JIT": "0", "NUMBA_BOUNDSCHECK": "0"}
    command = [sys.executable, "-P", "-m", f"{__package__}.ops", module]
    settings["PYTHONPATH"] = os.pathsep.join(sys.path)
    done = subprocess.run(command, capture_output=True, env=os.environ | settings, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise RuntimeError(f"Numba could not compile {module}:\n{done.stderr.decode(errors='replace')[-3000:]}")
    return done.stdout


@cache
def _library_for(target: Target) -> Library:
    return Library(target)


def open_library() -> Library:
    return _library_for(find_target())
