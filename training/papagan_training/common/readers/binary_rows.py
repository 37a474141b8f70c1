"""Excel workbooks and Parquet files."""

import datetime
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError, needs_extra
from papagan_training.common.readers.row import BrokenRow, Columns, Row
from papagan_training.common.readers.streams import open_seekable
from papagan_training.common.readers.tables import NoHeader, table_rows


def parquet_rows(path: Path, columns: Columns) -> Iterator[Row]:
    with needs_extra("train"):
        import pyarrow
        import pyarrow.parquet
    with open_seekable(path) as stream:
        try:
            table = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            batches = table.iter_batches(batch_size=256, use_threads=False)
            for number, values in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield Row(columns.respell(values), str(path), number)
        except pyarrow.ArrowException as error:
            raise PapaganError(f"{path} is cut off, or is not a Parquet file ({error}).") from None
        except (OverflowError, UnicodeError) as error:
            raise PapaganError(f"{path} holds a date or a text that cannot be read ({error}).") from None


def excel_rows(path: Path, columns: Columns, header: Sequence[str] | None) -> Iterator[Row | BrokenRow]:
    with needs_extra("train"):
        import openpyxl
    # It warns of what it would lose on saving, such as drop-down lists, and nothing is saved here.
    warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
    headless: dict[str, NoHeader] = {}
    any_rows = False
    with open_seekable(path) as stream:
        try:
            sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
            if not sheets:
                raise ValueError("no sheet, as in the Strict Open XML format")
            for sheet in sheets:
                try:
                    for row in table_rows(enumerate(_grid(sheet), 1), columns, header, str(path), sheet.title):
                        any_rows = True
                        yield row
                except NoHeader as error:
                    headless[sheet.title] = error
        except PapaganError:
            raise
        except Exception as error:  # openpyxl meets another program's workbook with errors of every kind.
            reason = str(error).partition("\n")[0]
            raise PapaganError(
                f"{path} is damaged, has a password, or is not an Excel workbook ({reason}). "
                "Open it, and save it again as .xlsx or .csv."
            ) from None
    for title, missing in headless.items():
        if not any_rows:
            raise missing
        yield BrokenRow(f"the sheet has no column named {columns}", str(path), 1, title)


def _grid(sheet: Any) -> Iterator[list[str]]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Some programs record a wrong size, which would hide rows.
    return ([unescape(_text(cell)).replace("\r\n", "\n") for cell in row] for row in sheet.iter_rows())


def _text(cell: Any) -> str:
    """A cell as text, close to how the sheet shows it."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float):
        if "%" in cell.number_format:
            return f"{value * 100:.15g}%"
        digits = str(value) if isinstance(value, int) else f"{value:.15g}"
        return digits.zfill(len(cell.number_format)) if re.fullmatch("0+", cell.number_format) else digits
    return str(value)
