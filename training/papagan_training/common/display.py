"""What a command shows: progress bars, tables and JSON."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text


def progress() -> Progress:
    """Bars with time left, on standard error, and only where that is a terminal."""
    console = Console(stderr=True)
    columns = [TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()]
    return Progress(*columns, TimeRemainingColumn(), console=console, transient=True, disable=not console.is_terminal)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], names: int = 1) -> None:
    """The first `names` columns are set left and the others right. Cells are text, never markup."""
    columns = [Column(Text(name), justify="left" if n < names else "right") for n, name in enumerate(header)]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=10_000).print(table)  # no figure is ever cut to fit


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, ensure_ascii=not prints_utf8()))


def prints_utf8() -> bool:
    """Otherwise JSON and YAML need their own escapes: their readers expect UTF-8, and Python's are not theirs."""
    return (sys.stdout.encoding or "utf-8").lower() == "utf-8"


@contextmanager
def resumable() -> Iterator[None]:
    """On Ctrl-C, say that the work so far is not lost."""
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. Run the same command to go on.", file=sys.stderr)
        raise
