"""JSON Lines and JSON arrays. The content decides which: mC4 ships JSON Lines under the name `.json`."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError
from papagan_training.common.readers.row import BrokenRow, Columns, Row
from papagan_training.common.readers.streams import MAX_ARRAY, open_text, read_lines

# Raw tabs inside strings are common and have only one reading.
_DECODER = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s,]*")


def json_rows(path: Path, columns: Columns, encoding: str) -> Iterator[Row | BrokenRow]:
    with open_text(path, encoding) as stream:
        lines = read_lines(stream, path)
        head = list(islice(lines, 50))
        parse = _by_line if _is_json_lines(head, columns) else _whole
        yield from parse(chain(head, lines), str(path), columns)


def _is_json_lines(head: list[str], columns: Columns) -> bool:
    filled = [line for line in head if line.strip()]
    if not filled:
        return True
    first = _parse(filled[0])
    if filled[0].strip() == "{" or (filled[0].lstrip().startswith("[") and first is None):
        return False
    if len(filled) == 1:
        return not isinstance(first, list) and _wrapped(first, columns) is None
    return any(isinstance(_parse(line), dict) for line in filled)


def _parse(line: str) -> Any:
    try:
        return _DECODER.decode(line)
    except (ValueError, RecursionError):
        return None


def _by_line(lines: Iterable[str], file: str, columns: Columns) -> Iterator[Row | BrokenRow]:
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            # Files joined with `cat` keep their byte-order marks.
            yield _row(_DECODER.decode(line.removeprefix("\ufeff")), file, number, columns)
        except (ValueError, RecursionError) as error:
            yield BrokenRow(f"not valid JSON ({_fault(error)})", file, number)


def _whole(lines: Iterable[str], file: str, columns: Columns) -> Iterator[Row | BrokenRow]:
    """An array, an object that wraps one, or indented objects one after another."""
    parts, size = [], 0
    for part in lines:
        parts.append(part)
        if (size := size + len(part)) > MAX_ARRAY:
            raise PapaganError(f"{file} is one JSON value of more than {MAX_ARRAY >> 30} GiB. Save it as JSON Lines.")
    text = "".join(parts)
    parts.clear()
    position = counted = depth = 0
    line = 1
    while (position := _GAP.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        if text[position] == "[]"[depth]:
            position, depth = position + 1, 1 - depth
            continue
        line += text.count("\n", counted, position)
        counted = position
        try:
            value, position = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            line = getattr(error, "lineno", line)
            raise PapaganError(f"{file}, line {line}: not valid JSON ({_fault(error)}).") from None
        inner = None if depth else _wrapped(value, columns)
        for record in [value] if inner is None else inner:
            yield _row(record, file, line, columns)
    if depth:
        raise PapaganError(f"{file} is cut off: its JSON array never closes.")


def _wrapped(value: Any, columns: Columns) -> list[Any] | None:
    """The records of `{"data": [...]}`, if it is they that have the wanted columns."""
    if not isinstance(value, dict) or columns.count(value):
        return None
    lists = [item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
    return lists[0] if len(lists) == 1 and columns.count(lists[0][0]) else None


def _row(value: Any, file: str, line: int, columns: Columns) -> Row | BrokenRow:
    if not isinstance(value, dict):
        return BrokenRow("not a JSON object", file, line)
    return Row(columns.respell(value), file, line)


def _fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')}, column {error.colno}"
    return "nested too deeply" if isinstance(error, RecursionError) else "a number is too long"
