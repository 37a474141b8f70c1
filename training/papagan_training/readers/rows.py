"""The rows of any table or file of records."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from papagan.errors import PapaganError
from papagan_training.readers.binary_rows import excel_rows, parquet_rows
from papagan_training.readers.csv_rows import csv_rows
from papagan_training.readers.hub import HubDataset, hub_rows
from papagan_training.readers.inputs import Input
from papagan_training.readers.json_rows import json_rows
from papagan_training.readers.row import BrokenRow, Columns, OnBroken, Row
from papagan_training.readers.streams import ROW_FORMATS, file_format, unknown_format

T = TypeVar("T")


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
    return sound(raw_rows(source, Columns(columns), encoding, header), source, on_broken, "rows")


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


def sound(items: Iterable[T | BrokenRow], source: Input, on_broken: OnBroken | None, what: str) -> Iterator[T]:
    """Pass on what is not broken, and insist that there is some."""
    first_broken = None
    empty = True
    for item in items:
        if not isinstance(item, BrokenRow):
            empty = False
            yield item
        elif on_broken is None:
            raise PapaganError(f"{item}.")
        else:
            first_broken = first_broken or item
            on_broken(item)
    if empty:
        raise PapaganError(f"{source} holds no {what}." + (f" {first_broken}." if first_broken else ""))
