"""What both kinds of batch do alike: reading every row, broken ones in their place, and writing JSON Lines."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from papagan_training.common.readers import BrokenRow, Row, read_rows


def every_row(source: Path, columns: Sequence[str], encoding: str) -> Iterator[Row | BrokenRow]:
    broken: list[BrokenRow] = []
    for row in read_rows(source, columns, encoding=encoding, on_broken=broken.append):
        yield from broken
        broken.clear()
        yield row
    yield from broken


def write_lines(path: Path, values: Iterable[Any]) -> None:
    # Half a surrogate pair is written as the escape that it came in.
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        for value in values:
            line = json.dumps(value, ensure_ascii=False)
            # Some readers end a line at these too.
            file.write(line.translate({0x85: "\\u0085", 0x2028: "\\u2028", 0x2029: "\\u2029"}) + "\n")
