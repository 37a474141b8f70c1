"""The file beside the output that holds every result so far, and so lets a stopped run go on."""

import fcntl
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from papagan.errors import PapaganError
from papagan_training.common.folders import check_version

VERSION = 1
_KIND = "papagan batch"


class Journal:
    """JSON Lines: a header, then results in the order that they came, and a digest of each output that was written."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.answered: dict[str, int] = {}  # a row's key -> where its result lies; failed rows are tried again
        self.outputs: set[str] = set()
        self.finished = False

    def load(self) -> None:
        """From the file's position on. A line that a crash cut short is dropped."""
        offset = self._file.tell()
        for line in self._file:
            try:
                entry = json.loads(line) if line.endswith(b"\n") else None
            except ValueError:
                entry = None
            if not isinstance(entry, dict):
                break
            self.finished = entry.get("finished", False)
            if "output" in entry:
                self.outputs.add(entry["output"])
            if entry.get("ok"):
                self.answered[entry["key"]] = offset
            offset += len(line)
        self._file.truncate(offset)

    def append(self, entry: dict[str, Any]) -> int:
        offset = self._file.seek(0, 2)
        self._file.write(json.dumps(entry).encode() + b"\n")
        self._file.flush()
        return offset

    def result(self, offset: int) -> dict[str, Any]:
        self._file.seek(offset)
        return json.loads(self._file.readline())["result"]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_output(out: Path, journal: Journal | None) -> None:
    """Only an output that this batch wrote, and that nobody has changed since, may be replaced."""
    if out.exists() and not (journal and out.is_file() and file_digest(out) in journal.outputs):
        raise PapaganError(f"{out} already exists, and is not as this batch left it. Name a new file, or remove it.")


@contextmanager
def open_journal(out: Path, settings: dict[str, Any]) -> Iterator[Journal]:
    """`settings` are whatever decides the answers."""
    path = out.with_name(out.name + ".progress")
    if not path.exists():
        check_output(out, None)
    path.parent.mkdir(parents=True, exist_ok=True)
    header = {"kind": _KIND, "version": VERSION, "settings": settings}
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PapaganError(f"Another `papagan batch` is writing {out}.") from None
        stored = _read_header(file, path)
        journal = Journal(file)
        journal.load()
        check_output(out, journal)
        # Whoever removes a finished output wants new answers.
        if not out.exists() and (journal.finished or not journal.answered):
            file.truncate(0)
            journal = Journal(file)
            journal.append(header)
        elif stored != settings:
            changed = ", ".join(name for name in settings if settings[name] != stored.get(name))
            raise PapaganError(
                f"{out} was begun with another {changed}. Name a new file, or remove {out if out.exists() else path}."
            )
        empty = file.seek(0, 2)
        try:
            yield journal
        finally:
            if not journal.answered and not out.exists() and file.seek(0, 2) == empty:
                path.unlink()


def _read_header(file: IO[bytes], path: Path) -> dict[str, Any]:
    file.seek(0)
    line = file.readline()
    if not line:
        return {}
    try:
        header = json.loads(line)
    except ValueError:
        header = None
    if not isinstance(header, dict) or header.get("kind") != _KIND:
        raise PapaganError(f"{path} is in the way, and `papagan batch` did not write it. Name another output.")
    check_version(header, VERSION, path)
    return header["settings"]
