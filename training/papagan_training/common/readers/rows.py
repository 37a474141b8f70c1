"""The rows of any table or file of records."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TypeVar

from papagan.errors import PapaganError, needs_extra
from papagan_training.common.readers.csv_rows import csv_rows
from papagan_training.common.readers.hub import HubDataset, hub_rows
from papagan_training.common.readers.inputs import Input
from papagan_training.common.readers.json_rows import json_rows
from papagan_training.common.readers.row import HIDDEN_ROW, HIDDEN_SHEET, BrokenRow, Columns, OnBroken, Row
from papagan_training.common.readers.streams import ROW_FORMATS, file_format, open_seekable, unknown_format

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

    A broken or hidden row goes to `on_broken`; without one, a broken row is an error. So is an input with no row.
    """
    return report_broken(not_empty(raw_rows(source, Columns(columns), encoding, header), source, "rows"), on_broken)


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
            with needs_extra("train"):
                from papagan_training.common.readers.excel import excel_rows
            return excel_rows(source, columns, header)
        case "parquet":
            return _parquet_rows(source, columns)
    raise unknown_format(source, ROW_FORMATS)


def _parquet_rows(path: Path, columns: Columns) -> Iterator[Row]:
    with needs_extra("train"):
        import pyarrow.parquet
    with open_seekable(path) as stream:
        try:
            table = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            batches = table.iter_batches(batch_size=256, use_threads=False)
            for number, values in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield Row(columns.respell(values), str(path), number)
        except (pyarrow.ArrowException, OSError) as error:
            raise PapaganError(f"{path} is cut off, or is not a Parquet file ({error}).") from None
        except (OverflowError, UnicodeError) as error:
            raise PapaganError(f"{path} holds a date or a text that cannot be read ({error}).") from None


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


def report_broken(items: Iterable[T | BrokenRow], on_broken: OnBroken | None) -> Iterator[T]:
    for item in items:
        if not isinstance(item, BrokenRow):
            yield item
        elif on_broken is not None:
            on_broken(item)
        elif item.reason not in (HIDDEN_ROW, HIDDEN_SHEET):
            raise PapaganError(f"{item}.")
