"""Safetensors files, and the weights of a model folder, as NumPy arrays. Nothing here imports torch."""

import errno
import json
import math
import mmap
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from papagan.errors import PapaganError
from papagan.formats.folder.names import (
    NOT_A_WEIGHT,
    listed,
    stored_layout,
    stored_name,
    stored_shape,
    weight_names,
)
from papagan.model.config import PapaganConfig, parameter_shapes

FLOAT_TYPES: dict[str, Any] = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
}
_ALIGNMENT = 64  # a cache line, and an AVX-512 vector


class ArrayFile:
    """An open safetensors file. Arrays get memory of their own, out of reach of later changes to the file.

    The library checks the header but does not read the arrays: it knows no 8-bit floats in NumPy, and is slower.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with safe_open(path, "np") as checked:
                self.metadata: dict[str, str] = checked.metadata() or {}
        except SafetensorError as error:
            raise PapaganError(f"{path} is cut off or is not a safetensors file ({error}). Fetch it again.") from None
        self._file = path.open("rb")
        self._start = 8 + int.from_bytes(self._file.read(8), "little")
        self._entries = json.loads(self._file.read(self._start - 8))
        self._entries.pop("__metadata__", None)
        self.shapes: dict[str, tuple[int, ...]] = {key: tuple(entry["shape"]) for key, entry in self._entries.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def dtype(self, key: str) -> np.dtype:
        name = self._entries[key]["dtype"]
        if name not in FLOAT_TYPES:
            raise PapaganError(f"{self.path}: {key} has type {name}, not a float type.")
        return np.dtype(FLOAT_TYPES[name])

    def read(self, key: str) -> np.ndarray:
        dtype, shape = self.dtype(key), self.shapes[key]
        size = math.prod(shape) * dtype.itemsize
        room = np.empty(size + _ALIGNMENT, np.uint8)
        data = room[-room.ctypes.data % _ALIGNMENT :][:size]
        self._file.seek(self._start + self._entries[key]["data_offsets"][0])
        if self._file.readinto(data.data) != size:
            raise PapaganError(f"{self.path} was cut off while it was being read.")
        return data.view(dtype).reshape(shape)

    def map(self, key: str) -> np.ndarray:
        """A read-only view of the file, which changes if the file does. Its pages are let go with the array."""
        start, end = (self._start + offset for offset in self._entries[key]["data_offsets"])
        skipped = start % mmap.ALLOCATIONGRANULARITY
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        pages = mmap.mmap(self._file.fileno(), end - start + skipped, flags, mmap.PROT_READ, offset=start - skipped)
        return np.frombuffer(pages, self.dtype(key), offset=skipped).reshape(self.shapes[key])


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file({key: np.asarray(array, order="C") for key, array in arrays.items()}, path, {"format": "pt"})
    except SafetensorError as error:
        code = re.search(r"os error (\d+)", str(error))
        number = int(code[1]) if code else errno.EIO
        raise OSError(number, os.strerror(number) if code else str(error), str(path)) from None
    path.chmod(mode)  # safetensors leaves its file to the owner alone, so a container's user could not serve it


def read_arrays(folder: Path, config: PapaganConfig, *, mapped: bool = False) -> Iterator[tuple[str, np.ndarray]]:
    """Every parameter under our name, in the model's order and its stored type. All are checked before one is read.

    A caller that repacks each array and drops it saves a copy with `mapped`: see `ArrayFile.map`.
    """
    shapes = parameter_shapes(config)
    layout = stored_layout(config, shapes)
    with ExitStack() as stack:
        files = open_weights(folder, stack)
        if config.tied:
            _drop_tied_head(folder, config, files)
        expected = {key: stored_shape(shapes, names) for key, names in layout.items()}
        check_shapes(folder, expected, files)
        waiting: dict[str, np.ndarray] = {}  # the other parts of a fused matrix
        for name in shapes:
            if name not in waiting:
                key = stored_name(config, name)
                stored = files[key].map(key) if mapped else files[key].read(key)
                waiting.update(zip(layout[key], split_stored(config, stored, len(layout[key])), strict=True))
            yield name, waiting.pop(name)


def read_array(folder: Path, config: PapaganConfig, name: str) -> np.ndarray:
    """One parameter of a folder that `read_arrays` accepts."""
    key = stored_name(config, name)
    names = stored_layout(config, parameter_shapes(config))[key]
    with ExitStack() as stack:
        stored = open_weights(folder, stack)[key].read(key)
    return split_stored(config, stored, len(names))[names.index(name)]


def split_stored(config: PapaganConfig, stored: np.ndarray, parts: int) -> list[np.ndarray]:
    """Fused rows go head by head: q, k and v of head 0, then of head 1."""
    if parts == 1:
        return [stored]
    rest = stored.shape[1:]
    by_head = stored.reshape(config.heads, parts, config.head_dim, *rest)
    return [by_head[:, part].reshape(-1, *rest) for part in range(parts)]


def join_stored(config: PapaganConfig, parts: list[np.ndarray]) -> np.ndarray:
    if len(parts) == 1:
        return parts[0]
    rest = parts[0].shape[1:]
    return np.stack([part.reshape(config.heads, -1, *rest) for part in parts], axis=1).reshape(-1, *rest)


def open_weights(folder: Path, stack: ExitStack) -> dict[str, ArrayFile]:
    """Each stored tensor's file, open until `stack` closes."""
    files: dict[str, ArrayFile] = {}
    for name in weight_names(folder):
        if not (folder / name).is_file():
            raise PapaganError(f"{folder / name} is missing: the weights must be in safetensors files.")
        file = stack.enter_context(ArrayFile(folder / name))
        for key in file.shapes:
            if key in files:
                raise PapaganError(f"{folder} holds the weight {key} in two shards.")
            if not NOT_A_WEIGHT.search(key):
                files[key] = file
    return files


def check_shapes(folder: Path, expected: Mapping[str, tuple[int, ...]], files: Mapping[str, ArrayFile]) -> None:
    faults = [f"{key} is missing" for key in expected if key not in files]
    for key, file in files.items():
        if key not in expected:
            faults.append(f"{key} is not part of this model")
        elif file.shapes[key] != expected[key]:
            faults.append(f"{key} has shape {list(file.shapes[key])}, not {list(expected[key])}")
    if faults:
        raise PapaganError(f"The weights in {folder} do not fit its config.json: {listed(faults)}.")
    for key, file in files.items():
        file.dtype(key)


def _drop_tied_head(folder: Path, config: PapaganConfig, files: dict[str, ArrayFile]) -> None:
    head, embed = stored_name(config, "head.weight"), stored_name(config, "embed.weight")
    if head in files and embed in files:
        if not np.array_equal(files[head].read(head).view(np.uint8), files[embed].read(embed).view(np.uint8)):
            raise PapaganError(
                f"{folder}: tie_word_embeddings is true, yet {head} differs from {embed}. "
                "If the head was trained apart, set it to false in config.json."
            )
        del files[head]
