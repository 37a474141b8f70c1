"""A file's format, from its name, and its bytes or text, decompressed."""

import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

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
}
ROW_FORMATS = frozenset({"json", "csv", "excel", "parquet"})
DOCUMENT_FORMATS = ROW_FORMATS | {"text", "html"}
# One line, cell or page; and a JSON array, which is held whole.
MAX_RECORD = 256 * 2**20
MAX_ARRAY = 2**30
_FENCE = re.compile(r"```\w*\s*")


def compression(path: Path) -> str | None:
    return path.suffix.lower() if path.suffix.lower() in COMPRESSIONS else None


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if compression(path) else path


def format_suffix(path: Path) -> str:
    return _uncompressed(path).suffix.lower()


def file_format(path: Path) -> str | None:
    return SUFFIXES.get(format_suffix(path))


def base_name(path: Path) -> str:
    """The name without format and compression: `test.tr` for `test.tr.jsonl.xz`."""
    return _uncompressed(path).stem


def unknown_format(path: Path, formats: frozenset[str]) -> PapaganError:
    advice = {
        **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".rar", ".bz2"), " Unpack it first."),
        **dict.fromkeys((".xls", ".ods", ".numbers"), " Save it as .xlsx or .csv."),
        **dict.fromkeys((".pdf", ".doc", ".docx", ".odt", ".rtf", ".webarchive"), " Save it as .txt or .html."),
    }.get(format_suffix(path), "")
    return PapaganError(f"{path} is not a kind of file that can be read here: {known_suffixes(formats)}.{advice}")


def known_suffixes(formats: frozenset[str]) -> str:
    names = ", ".join(suffix for suffix, kind in SUFFIXES.items() if kind in formats)
    return f"{names}, plain or as {', '.join(COMPRESSIONS)}"


def _open(path: Path) -> IO[bytes]:
    match compression(path):
        case ".gz":
            return cast(IO[bytes], gzip.open(path))
        case ".xz":
            return cast(IO[bytes], lzma.open(path))
        case ".zst":
            # Unlike the zstandard package, Arrow notices a stream that ends early.
            with needs_extra("train"):
                import pyarrow
            return io.BufferedReader(pyarrow.CompressedInputStream(path.open("rb"), "zstd"), 2**18)
    return path.open("rb")


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    with _open(path) as stream:
        try:
            yield stream
        except (EOFError, OSError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
            raise PapaganError(f"{path} is cut off or damaged ({error}).") from None


@contextmanager
def open_seekable(path: Path) -> Iterator[IO[bytes]]:
    """For formats whose index is at the end of the file."""
    with open_bytes(path) as stream:
        if not compression(path):
            yield stream
            return
        content = stream.read(MAX_ARRAY + 1)
        if len(content) > MAX_ARRAY:
            raise PapaganError(f"{path} holds more than {MAX_ARRAY >> 30} GiB. Decompress it first.")
        yield io.BytesIO(content)


def codec(encoding: str) -> str:
    try:
        b" ".decode(encoding, errors="ignore")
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
    name = codec(encoding)
    if name != "utf-8-sig":
        _refuse_utf8(path, encoding)
    with open_bytes(path) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding=name)
        except UnicodeError:
            raise wrong_encoding(path, encoding) from None


def _refuse_utf8(path: Path, encoding: str) -> None:
    """One --encoding holds for all inputs, and cp1254 would read a UTF-8 file among them as nonsense, with no error."""
    with open_bytes(path) as stream:
        start = stream.read(2**16)
    with suppress(UnicodeError):
        if not codecs.getincrementaldecoder("utf-8")().decode(start).isascii():
            raise PapaganError(
                f"{path} is UTF-8, not {encoding}. Leave out --encoding, and save any other inputs as UTF-8 too."
            )


def read_lines(stream: IO[str], path: Path) -> Iterator[str]:
    """The lines of a table or of JSON. A Markdown fence round them all, as copied from a chat, counts as blank."""
    lines = _bounded_lines(stream, path)
    first = next(lines, "\n")
    if not _FENCE.fullmatch(first):
        yield first
        yield from lines
        return
    yield "\n"
    held: list[str] = []  # from the last line that has any text
    for line in lines:
        if not line.isspace():
            yield from held
            held = []
        held.append(line)
    if held and held[0].strip() != "```":
        yield from held


def _bounded_lines(stream: IO[str], path: Path) -> Iterator[str]:
    while line := stream.readline(MAX_RECORD):
        if len(line) == MAX_RECORD:
            raise PapaganError(f"{path} has a line of more than {MAX_RECORD:,} characters.")
        yield line
