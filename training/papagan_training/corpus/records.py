"""Compressed JSON Lines, for the work folder and the output."""

import gzip
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow

from papagan_training.common.readers.streams import open_bytes


def encode(record: Any) -> bytes:
    text = json.dumps(record, ensure_ascii=False, default=str)
    return text.encode(errors="replace") + b"\n"


@contextmanager
def record_writer(path: Path) -> Iterator[Callable[[Any], object]]:
    """`.gz` for users, with no time stamp so that equal runs give equal bytes; the faster `.zst` for work."""
    with (
        path.open("wb") as file,
        gzip.GzipFile("", "wb", 3, file, mtime=0)
        if path.suffix == ".gz"
        else pyarrow.CompressedOutputStream(file, "zstd") as stream,
    ):
        yield lambda record: stream.write(encode(record))


def read_records(path: Path) -> Iterator[Any]:
    with open_bytes(path) as stream:
        yield from map(json.loads, stream)
