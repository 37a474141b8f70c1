"""A file's format, from its name, and its bytes or text, decompressed."""

import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from papagan.errors import PapaganError, needs_extra

COMPRESSIONS = (".gz", ".zst", ".xz")
WEB_ARCHIVES = (".mhtml", ".mht")
SUFFIXES = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".xlsx", ".xlsm"), "excel"),
    ".parquet": "parquet",
    **dict.fromkeys((".txt", ".text", ".md"), "text"),
    **dict.fromkeys((".html", ".htm", ".xhtml", *WEB_ARCHIVES), "html"),
    ".pdf": "pdf",
    ".docx": "word",
}
ROW_FORMATS = frozenset({"json", "csv", "excel", "parquet"})
DOCUMENT_FORMATS = frozenset(SUFFIXES.values())
_ADVICE = {
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".rar", ".bz2"), " Unpack it first."),
    **dict.fromkeys((".xls", ".ods", ".numbers"), " Save it as .xlsx or .csv."),
    **dict.fromkeys((".doc", ".odt", ".rtf", ".pages", ".webarchive"), " Save it as .docx, .pdf or .html."),
}
# One line, cell or page; and a file that is held whole.
MAX_RECORD = 256 * 2**20
MAX_WHOLE = 2**30
# Between records, a Markdown fence counts as a blank line.
FENCE = re.compile(r"```\w*\s*")


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in COMPRESSIONS


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if is_compressed(path) else path


def format_suffix(path: Path) -> str:
    return _uncompressed(path).suffix.lower()


def file_format(path: Path) -> str | None:
    return SUFFIXES.get(format_suffix(path))


def base_name(path: Path) -> str:
    """The name without format and compression: `test.tr` for `test.tr.jsonl.xz`."""
    return _uncompressed(path).stem


def unknown_format(path: Path, formats: frozenset[str]) -> PapaganError:
    advice = _ADVICE.get(format_suffix(path), "")
    return PapaganError(f"{path} is not a kind of file that can be read here: {known_suffixes(formats)}.{advice}")


def known_suffixes(formats: frozenset[str]) -> str:
    names = ", ".join(suffix for suffix, kind in SUFFIXES.items() if kind in formats)
    return f"{names}, plain or as {', '.join(COMPRESSIONS)}"


def _open_zstd(path: Path) -> IO[bytes]:
    # Unlike the zstandard package, Arrow notices a stream that ends early.
    with needs_extra("train"):
        import pyarrow
    return io.BufferedReader(pyarrow.CompressedInputStream(path.open("rb"), "zstd"), 2**18)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    openers: dict[str, Any] = {".gz": gzip.open, ".xz": lzma.open, ".zst": _open_zstd}
    with openers.get(path.suffix.lower(), partial(open, mode="rb"))(path) as stream:
        try:
            yield stream
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise PapaganError(f"{path} is cut off or damaged ({error}).") from None


def read_whole(path: Path, limit: int = MAX_WHOLE) -> bytes:
    with open_bytes(path) as stream:
        content = stream.read(limit + 1)
    if len(content) > limit:
        raise PapaganError(f"{path} holds more than {limit >> 20:,} MiB, the limit for a file of its kind.")
    return content


def open_seekable(path: Path) -> IO[bytes]:
    """For formats whose index is at the end of the file."""
    return io.BytesIO(read_whole(path)) if is_compressed(path) else path.open("rb")


def codec(encoding: str) -> str:
    try:
        " ".encode(encoding)
    except LookupError:
        raise PapaganError(f"--encoding {encoding} is not known. Try utf-8, cp1254, cp949 or utf-16.") from None
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


def wrong_encoding(path: Path, encoding: str) -> PapaganError:
    return PapaganError(
        f"{path} is not {encoding} text. Name its encoding with --encoding "
        "(cp1254 for Turkish Windows, cp949 for Korean Windows, utf-16 for Excel's Unicode text)."
    )


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """The file's text, with every kind of line end read as a line feed."""
    with open_bytes(path) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding=codec(encoding))
        except UnicodeError:
            raise wrong_encoding(path, encoding) from None


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    with open_text(path, encoding) as stream:
        for line in iter(partial(stream.readline, MAX_RECORD), ""):
            if len(line) == MAX_RECORD:
                raise PapaganError(f"{path} has a line of more than {MAX_RECORD:,} characters.")
            yield line
