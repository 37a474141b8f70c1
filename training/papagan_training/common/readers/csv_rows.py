"""CSV and TSV, as spreadsheets and scripts write them."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from papagan.errors import PapaganError
from papagan_training.common.readers.row import BrokenRow, Columns, Row
from papagan_training.common.readers.streams import FENCE, MAX_RECORD, format_suffix, read_lines
from papagan_training.common.readers.tables import HEAD_ROWS, Record, filled, find_header, table_rows

SEPARATORS = ",;\t|"
# Lines that may be parsed again after stray quotes, beyond ten times the file; without a limit the time is quadratic.
_FREE_REREADS = 200_000
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*$', re.IGNORECASE)


def csv_rows(path: Path, columns: Columns, encoding: str, header: Sequence[str] | None) -> Iterator[Row | BrokenRow]:
    csv.field_size_limit(MAX_RECORD)
    lines = read_lines(path, encoding)
    head = list(islice(lines, 10 * HEAD_ROWS)) or ["\n"]
    declared = _DECLARED.match(head[0])
    if declared:
        separator, head[0] = declared[1], "\n"
    else:
        order = "\t" + SEPARATORS if format_suffix(path) == ".tsv" else SEPARATORS
        separator = max(order, key=lambda candidate: _fit(_grid(head, candidate), columns, header))
    # `a, "b, c"`: the space belongs to the separator if the header has one too.
    grid = _grid(head, separator)
    index = find_header(grid, columns) if header is None else None
    padded = index is not None and any(cell.startswith(" ") for cell in grid[index][1:])
    try:
        yield from table_rows(_records(chain(head, lines), separator, padded), columns, header, str(path))
    except csv.Error:
        raise PapaganError(f"{path} has too many unbalanced quotes to tell where its rows end.") from None


def _grid(lines: list[str], separator: str) -> list[list[str]]:
    records = (cells for _, cells in _records(lines, separator) if not isinstance(cells, str) and filled(cells))
    return list(islice(records, HEAD_ROWS))


def _fit(grid: list[list[str]], columns: Columns, header: Sequence[str] | None) -> tuple[float, ...]:
    """How well a separator explains the top of the file; higher is better."""
    widths = Counter(map(len, grid))
    if header is not None:
        return (widths[len(header)],)
    index = find_header(grid, columns)
    if index is None:
        return (0, *max(((width > 1, count) for width, count in widths.items()), default=()))
    width = len(grid[index])
    return (1, columns.count(grid[index]), width > 1, widths[width])


def _records(lines: Iterable[str], separator: str, padded: bool = False) -> Iterator[Record]:
    """Parse strictly, and after a stray quote go on from the next line, so that it swallows no other row."""
    fresh = iter(lines)
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for line in iter(lambda: again.popleft() if again else next(fresh, ""), ""):
            taken.append(line)
            yield line

    number, reread, furthest = 1, 0, 0
    while True:
        try:
            for cells in csv.reader(feed(), delimiter=separator, strict=True, skipinitialspace=padded):
                yield number, [] if FENCE.fullmatch(taken[0]) else cells
                number += len(taken)
                taken.clear()
            return
        except csv.Error:
            reread, furthest = reread + len(taken), max(furthest, number + len(taken))
            if reread > _FREE_REREADS + 10 * furthest:
                raise
            # Most TSV files do not quote at all, so there a quote that does not parse is part of the text.
            literal = taken[0].rstrip("\n").split(separator)
            yield number, literal if separator == "\t" else "a quoted cell is not closed where it ends"
            number += 1
            again.extendleft(reversed(taken[1:]))
            taken.clear()
