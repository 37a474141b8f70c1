"""Excel workbooks, read as they are shown."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries
from openpyxl.xml.functions import iterparse

from papagan.errors import PapaganError
from papagan_training.common.readers.cells import cell_text
from papagan_training.common.readers.row import HIDDEN_ROW, HIDDEN_SHEET, BrokenRow, Columns, Row
from papagan_training.common.readers.streams import open_seekable
from papagan_training.common.readers.tables import NoHeader, Record, filled, table_rows


def excel_rows(path: Path, columns: Columns, header: Sequence[str] | None) -> Iterator[Row | BrokenRow]:
    # It warns of what it would lose on saving, such as drop-down lists, and nothing is saved here.
    warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
    with open_seekable(path) as stream:
        try:
            sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
            if not sheets:
                raise ValueError("no sheet, as in the Strict Open XML format")
            yield from _sheet_rows(sheets, columns, header, str(path))
        except PapaganError:
            raise
        except Exception as error:  # openpyxl meets another program's workbook with errors of every kind.
            reason = str(error).partition("\n")[0]
            raise PapaganError(
                f"{path} is damaged, has a password, or is not an Excel workbook ({reason}). "
                "Open it, and save it again as .xlsx or .csv."
            ) from None


def _sheet_rows(sheets: Any, columns: Columns, header: Sequence[str] | None, file: str) -> Iterator[Row | BrokenRow]:
    """A sheet without the wanted columns is an error only if no other sheet has them."""
    headless: dict[str, NoHeader] = {}
    any_rows = False
    for sheet in sheets:
        if sheet.sheet_state != "visible":
            yield BrokenRow(HIDDEN_SHEET, file, 1, sheet.title)
            continue
        try:
            for row in table_rows(_records(sheet), columns, header, file, sheet.title):
                any_rows = True
                yield row
        except NoHeader as error:
            headless[sheet.title] = error
    for title, missing in headless.items():
        if not any_rows:
            raise missing
        yield BrokenRow(f"the sheet has no column named {columns}", file, 1, title)


@dataclass
class _Layout:
    """Rows count from 1 and columns from 0."""

    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    merged: dict[int, list[tuple[int, int]]] = field(default_factory=dict)  # first row -> column, last row


def _read_layout(sheet: Any) -> _Layout:
    """openpyxl's streaming mode skips these, and its other mode builds an object for every cell of a range."""
    layout, row = _Layout(), 0
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            tag, hidden = element.tag.rpartition("}")[2], element.get("hidden") in ("1", "true")
            if tag == "row":
                row = int(float(element.get("r", row + 1)))
                layout.hidden_rows.update([row] if hidden else [])
                element.clear()
            elif tag == "col" and hidden:
                layout.hidden_columns.update(range(int(element.get("min")) - 1, min(int(element.get("max")), 2**14)))
            elif tag == "mergeCell":
                left, top, _, bottom = range_boundaries(element.get("ref"))
                layout.merged.setdefault(top, []).append((left - 1, bottom))
    return layout


def _records(sheet: Any) -> Iterator[Record]:
    """A merged cell belongs to each of its rows, in its first column: a title across a table is still one cell."""
    layout = _read_layout(sheet)
    spanning: dict[int, tuple[int, str]] = {}  # column -> last row, text
    sheet.reset_dimensions()  # Some programs record a wrong size, which would hide rows.
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = list(map(cell_text, row))
        if not filled(cells):
            continue
        for column, (last, text) in spanning.items():
            if number <= last:
                cells += [""] * (column + 1 - len(cells))
                cells[column] = text
        for column, last in layout.merged.get(number, ()):
            spanning[column] = last, "".join(cells[column : column + 1])
        if number in layout.hidden_rows:
            yield number, HIDDEN_ROW
        else:
            yield number, [text for column, text in enumerate(cells) if column not in layout.hidden_columns]
