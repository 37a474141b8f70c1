"""Documents: the text of rows and of whole files, with where it came from."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from papagan.errors import needs_extra
from papagan_training.common.readers.hub import HubDataset
from papagan_training.common.readers.inputs import Input
from papagan_training.common.readers.row import BrokenRow, Columns, OnBroken
from papagan_training.common.readers.rows import not_empty, raw_rows, report_broken
from papagan_training.common.readers.streams import ROW_FORMATS, base_name, file_format, open_text, wrong_encoding
from papagan_training.common.text import last_break

# Tried in this order when the caller names no field.
TEXT_FIELDS = ("text", "metin", "content", "içerik", "body")
TEXT_PIECE = 2**20
_SHARD_NUMBER = re.compile(r"(?:(?:^|[-_.])(?:\d+-of-\d+|\d{5,}|\d{3}(?=_\d{5})))+$")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Document:
    """`source` is the row's `source` field, or else named after the input. `metadata` holds the row's other fields."""

    text: str
    source: str
    metadata: dict[str, Any]
    file: str
    line: int


def read_documents(
    inputs: Iterable[Input],
    *,
    text_field: str | None = None,
    encoding: str = "utf-8",
    on_broken: OnBroken | None = None,
    fields: Iterable[str] = (),
) -> Iterator[Document]:
    """Stream the documents of inputs from `expand_inputs`. Their text is as stored: not normalised, possibly empty.

    `fields` are metadata names to be matched as `read_rows` matches columns. Broken rows and inputs that yield nothing
    are treated as there.
    """
    fields = list(fields)
    for source in inputs:
        yield from report_broken(documents_and_faults(source, text_field, encoding, fields), on_broken)


def documents_and_faults(
    source: Input, text_field: str | None, encoding: str, fields: list[str]
) -> Iterator[Document | BrokenRow]:
    """One input's documents, with its broken rows in their places."""
    if isinstance(source, Path) and file_format(source) not in ROW_FORMATS:
        return _file_documents(source, encoding)
    wanted = (text_field,) if text_field else TEXT_FIELDS
    return not_empty(_row_documents(source, wanted, fields, encoding), source, "text")


def source_name(source: Input) -> str:
    """A data set's or a table's name, less its shard number. Other files go by their folder."""
    if isinstance(source, HubDataset):
        return source.name.rstrip("/").rpartition("/")[2]
    name = _SHARD_NUMBER.sub("", base_name(source)) if file_format(source) in ROW_FORMATS else ""
    return name or source.resolve().parent.name


def _file_documents(path: Path, encoding: str) -> Iterator[Document | BrokenRow]:
    """A file that is empty or a scan must not stop the folder that it is in."""
    texts: Iterable[tuple[int, str] | BrokenRow]
    with needs_extra("train"):
        match file_format(path):
            case "html":
                from papagan_training.common.readers.html import page_text

                texts = [(1, page_text(path, encoding))]
            case "pdf":
                from papagan_training.common.readers.pdf import pdf_text

                texts = pdf_text(path)
            case "word":
                from papagan_training.common.readers.word import word_text

                texts = [word_text(path)]
            case _:
                pieces = _text_pieces(path, encoding)
                texts = chain([next(pieces, (1, ""))], pieces)
    for each in texts:
        yield each if isinstance(each, BrokenRow) else Document(each[1], source_name(path), {}, str(path), each[0])


def _text_pieces(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """The text with the line it starts on; a long file comes in pieces, cut at paragraphs where it has them."""
    with open_text(path, encoding) as stream:
        line, text = 1, stream.read(TEXT_PIECE)
        while text:
            end = len(text) if len(text) < TEXT_PIECE else last_break(text, TEXT_PIECE // 2, TEXT_PIECE)
            piece = text[:end]
            if "\0" in piece:
                raise wrong_encoding(path, encoding)
            if not piece.isspace():
                yield line, piece
            line, text = line + piece.count("\n"), text[end:] + stream.read(end)


def _row_documents(
    source: Input, wanted: tuple[str, ...], fields: list[str], encoding: str
) -> Iterator[Document | BrokenRow]:
    name, others = source_name(source), Columns(["source", *fields])
    for row in raw_rows(source, Columns(wanted), encoding):
        if isinstance(row, BrokenRow):
            yield row
            continue
        values = others.respell(row.values)
        field = next((field for field in wanted if field in values), None)
        if field is None:
            reason = f"no field named {wanted[0]} among {', '.join(list(values)[:12])}; name it with --text-field"
            yield BrokenRow(reason, row.file, row.line, row.sheet)
            continue
        text = values.pop(field)
        if isinstance(text, str):
            own = values.pop("source") if isinstance(values.get("source"), str) else ""
            yield Document(_encodable(text), _encodable(own.strip() or name), values, row.file, row.line)
        else:
            kind = "null" if text is None else f"a value of type {type(text).__name__}"
            yield BrokenRow(f"{field} holds {kind}, not text", row.file, row.line, row.sheet)


def _encodable(text: str) -> str:
    """JSON can spell half a surrogate pair, which no tokenizer or file accepts."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text)
    return text
