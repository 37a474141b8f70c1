"""From a grid of cells to rows: finding the header, for CSV files and Excel sheets alike."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from papagan.errors import PapaganError
from papagan_training.common.readers.row import BrokenRow, Columns, Row, column_key

HEAD_ROWS = 50
# A line number, with its cells or the reason why it has none.
Record = tuple[int, list[str] | str]


class NoHeader(PapaganError):
    """No row near the top of a table names a wanted column."""


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell and not cell.isspace())


def find_header(head: Sequence[list[str]], columns: Columns) -> int | None:
    """The first row that names the most wanted columns; with none wanted, the first as full as most rows."""
    if not head:
        return None
    usual = Counter(map(filled, head)).most_common(1)[0][0]
    if not columns.names:
        return next(index for index, cells in enumerate(head) if filled(cells) >= usual)
    # A title may be a wanted name too, but it does not fill the row.
    best = max(range(len(head)), key=lambda index: (columns.count(head[index]), filled(head[index]) >= usual))
    return best if columns.count(head[best]) else None


def table_rows(
    records: Iterable[Record], columns: Columns, header: Sequence[str] | None, file: str, sheet: str | None = None
) -> Iterator[Row | BrokenRow]:
    records = (record for record in records if isinstance(record[1], str) or filled(record[1]))
    head = list(islice(records, HEAD_ROWS))
    if header is None and any(not isinstance(cells, str) for _, cells in head):
        grid = [[] if isinstance(cells, str) else cells for _, cells in head]
        index = find_header(grid, columns)
        if index is None:
            widest = max(grid, key=filled)
            seen = ", ".join(repr(cell[:30]) for cell in widest[:12])
            raise NoHeader(f"{file} has no column named {columns}. Its first row holds: {seen}.")
        header, head = grid[index], head[index + 1 :]
    names = _names(header or (), columns, file)
    keys = [column_key(name) for name in names]
    for line, cells in chain(head, records):
        if isinstance(cells, str):
            yield BrokenRow(cells, file, line, sheet)
        elif sheet is None and filled(cells[len(names) :]):
            reason = f"{len(cells)} cells under {len(names)} columns; a cell that holds the separator needs quotes"
            yield BrokenRow(reason, file, line)
        elif not _repeats_header(cells, keys):
            cells += [""] * (len(names) - len(cells))
            yield Row({name: cell for name, cell in zip(names, cells, strict=False) if name}, file, line, sheet)


def _names(header: Sequence[str], columns: Columns, file: str) -> list[str]:
    names = [columns.spell(cell.strip()) if cell.strip() else "" for cell in header]
    for name in columns.names:
        if names.count(name) > 1:
            raise PapaganError(f"{file} has two columns named {name}. Rename or remove one.")
    return names


def _repeats_header(cells: list[str], keys: list[str]) -> bool:
    """Exports joined end to end repeat their header."""
    return len(cells) == len(keys) and all(column_key(cell) == key for cell, key in zip(cells, keys, strict=True))
