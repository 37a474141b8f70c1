"""A GGUF's metadata and the places of its tensors.

The `gguf` package's reader makes a NumPy array of every string, which takes seconds over a vocabulary.
"""

import math
import mmap
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf.constants import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType

from papagan.errors import PapaganError

_NUMBERS = {
    GGUFValueType.UINT8: "B",
    GGUFValueType.INT8: "b",
    GGUFValueType.UINT16: "H",
    GGUFValueType.INT16: "h",
    GGUFValueType.UINT32: "I",
    GGUFValueType.INT32: "i",
    GGUFValueType.UINT64: "Q",
    GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT32: "f",
    GGUFValueType.FLOAT64: "d",
    GGUFValueType.BOOL: "?",
}
_MOST_DIMENSIONS = 4
_SPLIT_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")


@dataclass(frozen=True)
class TensorInfo:
    type: GGMLQuantizationType
    shape: tuple[int, ...]  # row-major, as in NumPy and torch
    offset: int  # from the start of the file
    nbytes: int


@dataclass(frozen=True)
class Header:
    path: Path
    metadata: dict[str, Any]  # numbers, strings and lists of them
    tensors: dict[str, TensorInfo]

    @property
    def split_count(self) -> int:
        """How many files the model is split over. The first has the metadata, and each has some of the tensors."""
        return self.metadata.get("split.count") or 1

    def split_paths(self) -> list[Path]:
        """All of the model's files, in order."""
        if self.split_count == 1:
            return [self.path]
        name = _SPLIT_NAME.fullmatch(self.path.name)
        if name is None:
            raise PapaganError(f"{self.path} is one of {self.split_count} parts, but its name does not say which.")
        return [self.path.with_name(f"{name[1]}-{n + 1:05}-of-{name[2]}.gguf") for n in range(self.split_count)]


class UnknownTensorType(PapaganError):
    """The file may be sound, and newer than the `gguf` package."""


def read_header(path: Path, *, tensors: bool = True) -> Header:
    """With `tensors` off, only the metadata is read and checked."""
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise PapaganError(f"{path} is not a GGUF file: it does not begin with 'GGUF'.")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _read(path, _Cursor(data), tensors)
    except OSError as error:
        raise PapaganError(f"{path} cannot be read: {error.strerror}.") from None
    except (EOFError, struct.error):
        raise PapaganError(f"{path} is cut off or damaged: it ends inside its header. Fetch it again.") from None
    except ValueError as error:
        raise PapaganError(f"{path} is damaged: {error}.") from None


def _read(path: Path, cursor: "_Cursor", with_tensors: bool) -> Header:
    _, version, tensor_count, entry_count = cursor.unpack("IIQQ")
    if version not in (2, 3):
        kind = "is big-endian" if version and version % 2**16 == 0 else f"has GGUF version {version}"
        raise PapaganError(f"{path} {kind}. Only little-endian files of versions 2 and 3 can be read.")
    metadata: dict[str, Any] = {}
    for _ in range(entry_count):
        key = cursor.strings(1)[0]
        if not key or key in metadata:
            raise ValueError(f"the key {key[:80]!r} is empty or comes twice")
        metadata[key] = cursor.value()
    if not with_tensors:
        return Header(path, metadata, {})
    return Header(path, metadata, _read_tensors(path, cursor, tensor_count, metadata))


def _read_tensors(path: Path, cursor: "_Cursor", count: int, metadata: dict[str, Any]) -> dict[str, TensorInfo]:
    entries = {}
    for _ in range(count):
        name = cursor.strings(1)[0]
        (dimensions,) = cursor.unpack("I")
        if not 0 < dimensions <= _MOST_DIMENSIONS or name in entries:
            raise ValueError(f"the tensor {name[:80]!r} comes twice or has {dimensions} dimensions")
        entries[name] = cursor.unpack(f"{dimensions}QIQ")
    alignment = metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
    if not isinstance(alignment, int) or alignment < 1 or alignment.bit_count() != 1:
        raise ValueError("general.alignment is not a power of two")
    start = cursor.position + -cursor.position % alignment
    tensors = {}
    for name, (*sizes, kind, offset) in entries.items():
        if kind not in GGML_QUANT_SIZES:
            raise UnknownTensorType(f"The tensor {name} in {path} has the unknown type {kind}.")
        block, block_bytes = GGML_QUANT_SIZES[kind]
        if sizes[0] % block or offset % alignment:
            raise ValueError(f"the tensor {name} is not aligned, or its rows are not whole blocks")
        nbytes = math.prod(sizes) // block * block_bytes
        tensors[name] = TensorInfo(GGMLQuantizationType(kind), tuple(reversed(sizes)), start + offset, nbytes)
    end = 0
    for name, tensor in sorted(tensors.items(), key=lambda item: item[1].offset):
        if tensor.offset < end:
            raise ValueError(f"the tensor {name} overlaps another")
        end = tensor.offset + tensor.nbytes
    if end > cursor.size:
        raise PapaganError(f"{path} is cut off: it has {cursor.size:,} bytes of {end:,}. Fetch it again.")
    return tensors


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self.size = len(data)
        self.position = 0

    def unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from("<" + layout, self._data, self.position)
        self.position += struct.calcsize("<" + layout)
        return values

    def strings(self, count: int) -> list[str]:
        # A vocabulary has hundreds of thousands, hence the local names.
        data, position, size = self._data, self.position, self.size
        length_at = struct.Struct("<Q").unpack_from
        strings = []
        for _ in range(count):
            start = position + 8
            position = start + length_at(data, position)[0]
            if position > size:
                raise EOFError
            strings.append(data[start:position].decode("utf-8", "replace"))
        self.position = position
        return strings

    def value(self) -> Any:
        (kind,) = self.unpack("I")
        if kind == GGUFValueType.ARRAY:
            return self._values(*self.unpack("IQ"))
        return self._values(kind, 1)[0]

    def _values(self, kind: int, count: int) -> list[Any]:
        if count > self.size - self.position:
            raise EOFError
        if kind == GGUFValueType.STRING:
            return self.strings(count)
        if kind not in _NUMBERS:  # llama.cpp refuses arrays of arrays too
            raise ValueError(f"a value has the unknown type {kind}")
        return list(self.unpack(f"{count}{_NUMBERS[GGUFValueType(kind)]}"))
