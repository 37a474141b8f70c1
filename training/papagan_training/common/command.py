"""What the training commands have in common: options as typed settings, progress, tables and output folders."""

import fcntl
import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

from papagan.errors import PapaganError

Settings = TypeVar("Settings", bound=BaseModel)


def from_options(kind: type[Settings], **options: Any) -> Settings:
    """Settings from a command's options. None means the default, and a fault is named by its option."""
    try:
        return kind(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        reason = fault["msg"].removeprefix("Value error, ")
        if not fault["loc"]:
            raise PapaganError(f"{reason}.") from None
        option = str(fault["loc"][0]).replace("_", "-")
        raise PapaganError(f"--{option} cannot be {fault['input']}. {reason}.") from None


def parse_weights(options: Iterable[str] | None) -> dict[str, float]:
    weights = {}
    for option in options or ():
        source, _, number = option.rpartition("=")
        try:
            weights[source.strip()] = float(number if source.strip() else "")
        except ValueError:
            raise PapaganError(f"--weight {option} should read like --weight laws=0.25.") from None
    return weights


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
    print(json.dumps(value, indent=2, ensure_ascii=False))


def require_own(out: Path, marker: str, command: str) -> None:
    """For a command that resumes: `out` is new, holds only hidden files, or has the `marker` that the command left."""
    if out.is_file() or (not (out / marker).is_file() and any(each.name[0] != "." for each in out.glob("*"))):
        raise PapaganError(
            f"{out} already exists, and `papagan {command}` did not write it. Name a new folder, or remove that one."
        )


@contextmanager
def hold(out: Path, command: str) -> Iterator[None]:
    """Make the folder, and keep other runs out of it."""
    out.mkdir(parents=True, exist_ok=True)
    with (out / ".lock").open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PapaganError(f"Another `papagan {command}` is working in {out}.") from None
        except OSError:  # some network file systems have no locks
            pass
        yield


@contextmanager
def resumable() -> Iterator[None]:
    """On Ctrl-C, say that the work so far is not lost."""
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. Run the same command to go on.", file=sys.stderr)
        raise


def check_version(stored: Mapping[str, Any], newest: int, path: Path) -> None:
    if isinstance(version := stored.get("version"), int) and version > newest:
        raise PapaganError(f"{path} is in format {version}, from a newer Papağan. Upgrade to use it.")
