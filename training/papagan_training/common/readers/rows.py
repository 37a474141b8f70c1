"""The rows of any table or file of records."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

from papagan.errors import PapaganError
from papagan_training.common.readers.binary_rows import excel_rows, parquet_rows
from papagan_training.common.readers.csv_rows import csv_rows
from papagan_training.common.readers.hub import HubDataset, hub_rows
from papagan_training.common.readers.inputs import Input
from papagan_training.common.readers.json_rows import json_rows
from papagan_training.common.readers.row import BrokenRow, Columns, OnBroken, Row
from papagan_training.common.readers.streams import ROW_FORMATS, file_format, unknown_format

T = TypeVar("T")
MAX_BROKEN_AT_START = 10_000


def read_rows(
    source: Input,
    columns: Iterable[str] = (),
    *,
    encoding: str = "utf-8",
    on_broken: OnBroken | None = None,
    header: Sequence[str] | None = None,
) -> Iterator[Row]:
    """Stream the rows of one input from `expand_inputs`.

    `columns` are all the names that the caller could use. They locate a table's header, and come back in the caller's
    spelling whatever their case, accents or spacing in the file; other columns come back as they are. Cells of CSV and
    Excel are text. `header` names the columns of a table that has no header row.

    A broken row goes to `on_broken`; without one it is an error. So is an input that yields no row.
    """
    return sound(not_empty(raw_rows(source, Columns(columns), encoding, header), source, "rows"), on_broken)


def raw_rows(
    source: Input, columns: Columns, encoding: str, header: Sequence[str] | None = None
) -> Iterator[Row | BrokenRow]:
    if isinstance(source, HubDataset):
        return hub_rows(source, columns)
    match file_format(source):
        case "json":
            return json_rows(source, columns, encoding)
        case "csv":
            return csv_rows(source, columns, encoding, header)
        case "excel":
            return excel_rows(source, columns, header)
        case "parquet":
            return parquet_rows(source, columns)
    raise unknown_format(source, ROW_FORMATS)


def not_empty(items: Iterable[T | BrokenRow], source: Input, what: str) -> Iterator[T | BrokenRow]:
    """Pass everything on, but fail if it was all broken, or if the start of a long input is."""
    held: list[BrokenRow] = []
    items = iter(items)
    for item in items:
        if not isinstance(item, BrokenRow):
            yield from chain(held, [item], items)
            return
        held.append(item)
        if len(held) == MAX_BROKEN_AT_START:
            raise PapaganError(f"The first {len(held):,} rows of {source} are all unusable. {held[0]}.")
    raise PapaganError(f"{source} holds no {what}." + (f" Line {held[0].line}: {held[0].reason}." if held else ""))


def sound(items: Iterable[T | BrokenRow], on_broken: OnBroken | None) -> Iterator[T]:
    for item in items:
        if not isinstance(item, BrokenRow):
            yield item
        elif on_broken is None:
            raise PapaganError(f"{item}.")
        else:
            on_broken(item)
