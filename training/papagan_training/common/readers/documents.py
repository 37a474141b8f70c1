"""Documents: the text of rows, text files and web pages, with where it came from."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from papagan_training.common.readers.hub import HubDataset
from papagan_training.common.readers.inputs import Input
from papagan_training.common.readers.pages import page_text, text_pieces
from papagan_training.common.readers.row import BrokenRow, Columns, OnBroken
from papagan_training.common.readers.rows import not_empty, raw_rows, sound
from papagan_training.common.readers.streams import base_name, file_format

# Tried in this order when the caller names no field.
TEXT_FIELDS = ("text", "metin", "content", "içerik", "body")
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
        yield from sound(documents_and_faults(source, text_field, encoding, fields), on_broken)


def documents_and_faults(
    source: Input, text_field: str | None, encoding: str, fields: list[str]
) -> Iterator[Document | BrokenRow]:
    """One input's documents, with its broken rows in their places."""
    wanted = (text_field,) if text_field else TEXT_FIELDS
    return not_empty(_documents(source, wanted, fields, encoding), source, "text")


def source_name(source: Input) -> str:
    """A data set's or a table's name, less its shard number. Loose pages and texts go by their folder."""
    if isinstance(source, HubDataset):
        return source.name.rstrip("/").rpartition("/")[2]
    name = "" if file_format(source) in ("text", "html") else _SHARD_NUMBER.sub("", base_name(source))
    return name or source.resolve().parent.name


def _documents(
    source: Input, wanted: tuple[str, ...], fields: list[str], encoding: str
) -> Iterator[Document | BrokenRow]:
    name = source_name(source)
    if isinstance(source, Path) and file_format(source) == "text":
        pieces = text_pieces(source, encoding)
        # An empty note, like an empty page, must not stop the folder that it is in.
        for line, text in chain([next(pieces, (1, ""))], pieces):
            yield Document(text, name, {}, str(source), line)
        return
    if isinstance(source, Path) and file_format(source) == "html":
        yield Document(page_text(source, encoding), name, {}, str(source), 1)
        return
    others = Columns(["source", *fields])
    for row in raw_rows(source, Columns(wanted), encoding):
        if isinstance(row, BrokenRow):
            yield row
            continue
        values = others.respell(row.values)
        field = next((field for field in wanted if field in values), None)
        if field is None:
            reason = f"no field named {wanted[0]} among {', '.join(list(values)[:12])}; name it with --text-field"
            yield BrokenRow(reason, row.file, row.line, row.sheet)
        elif not isinstance(text := values.pop(field), str):
            kind = "null" if text is None else f"a value of type {type(text).__name__}"
            yield BrokenRow(f"{field} holds {kind}, not text", row.file, row.line, row.sheet)
        else:
            own = values.pop("source") if isinstance(values.get("source"), str) else ""
            yield Document(_encodable(text), _encodable(own.strip() or name), values, row.file, row.line)


def _encodable(text: str) -> str:
    """JSON can spell half a surrogate pair, which no tokenizer or file accepts."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text)
    return text
