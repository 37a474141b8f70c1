"""JSON Lines and JSON arrays. The first line decides which: mC4 ships JSON Lines under the name `.json`."""

import json
import re
from collections.abc import Iterator
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError
from papagan_training.common.readers.row import BrokenRow, Columns, Row
from papagan_training.common.readers.streams import FENCE, MAX_WHOLE, open_text, read_lines

# Raw tabs inside strings are common and have only one reading.
_DECODER = json.JSONDecoder(strict=False)
_GAP = re.compile(rf"(?:[\s,]|{FENCE.pattern})*+")


def json_rows(path: Path, columns: Columns, encoding: str) -> Iterator[Row | BrokenRow]:
    lines = dropwhile(lambda each: _GAP.fullmatch(each[1]), enumerate(read_lines(path, encoding), 1))
    start, first = next(lines, (1, ""))
    if first.lstrip().startswith("[") or first.rstrip().endswith(("{", "[", ",")):
        yield from _whole_file(path, columns, encoding)
        return
    for number, line in chain([(start, first)], lines):
        if _GAP.fullmatch(line):
            continue
        try:
            # Files joined with `cat` keep their byte-order marks.
            value = _DECODER.decode(line.removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            yield BrokenRow(_fault(error), str(path), number)
        else:
            records = _unwrap(value, columns) if number == start else [value]
            yield from (_row(record, path, number, columns) for record in records)


def _whole_file(path: Path, columns: Columns, encoding: str) -> Iterator[Row | BrokenRow]:
    """An array, an object that wraps one, or indented objects one after another. Each record keeps its line."""
    with open_text(path, encoding) as stream:
        text = stream.read(MAX_WHOLE + 1)
    if len(text) > MAX_WHOLE:
        raise PapaganError(f"{path} is one JSON value of more than {MAX_WHOLE >> 30} GiB. Save it as JSON Lines.")
    position, counted, line, in_array = _skip_gap(text, 0), 0, 1, False
    while position < len(text):
        if text[position] == ("]" if in_array else "["):
            position, in_array = _skip_gap(text, position + 1), not in_array
            continue
        line, counted = line + text.count("\n", counted, position), position
        try:
            value, end = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise PapaganError(f"{path}, line {getattr(error, 'lineno', line)}: {_fault(error)}.") from None
        yield from (_row(record, path, line, columns) for record in ([value] if in_array else _unwrap(value, columns)))
        position = _skip_gap(text, end)
    if in_array:
        raise PapaganError(f"{path} is cut off: its JSON array never closes.")


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _unwrap(value: Any, columns: Columns) -> list[Any]:
    """The records of `{"data": [...]}`, if it is they that have the wanted columns."""
    if not isinstance(value, dict) or columns.count(value):
        return [value]
    lists = [item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
    return lists[0] if len(lists) == 1 and columns.count(lists[0][0]) else [value]


def _row(value: Any, path: Path, line: int, columns: Columns) -> Row | BrokenRow:
    if not isinstance(value, dict):
        return BrokenRow("not a JSON object", str(path), line)
    return Row(columns.respell(value), str(path), line)


def _fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at')}, column {error.colno})"
    return "nested too deeply" if isinstance(error, RecursionError) else "a number is too long"
