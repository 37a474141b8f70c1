"""What the readers yield, and how column names are matched."""

import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from papagan_training.common.text import fold

_LONGEST_NAME = 200


class _Located:
    """`line` counts from 1: the line that a record starts on, its row in a sheet or data set, or its page."""

    file: str
    line: int
    sheet: str | None

    @property
    def place(self) -> str:
        return f"{self.file}, sheet {self.sheet}, row {self.line}" if self.sheet else f"{self.file}, line {self.line}"


@dataclass(frozen=True)
class Row(_Located):
    values: dict[str, Any]
    file: str
    line: int
    sheet: str | None = None


@dataclass(frozen=True)
class BrokenRow(_Located):
    """A record that was not read. The reason never quotes the record, which may be private."""

    reason: str
    file: str
    line: int
    sheet: str | None = None

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


# Reasons for leaving a row out that are no fault of the file.
HIDDEN_ROW, HIDDEN_SHEET = "the row is hidden", "the sheet is hidden"
OnBroken = Callable[[BrokenRow], None]


def column_key(name: str) -> str:
    """Equal for names that differ in case, accents, spaces or punctuation: `Yanıt`, `YANIT:` and ` yanit`."""
    return _key(name[:_LONGEST_NAME])


@lru_cache(maxsize=4096)
def _key(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", fold(name).replace("ı", "i"))))


class Columns:
    """The names that a caller looks for."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(dict.fromkeys(names))
        self._spelling = {column_key(name): name for name in reversed(self.names)}

    def __str__(self) -> str:
        """For a message, which a caller's long list of spellings would swamp."""
        return " or ".join(self.names[:5]) + " or the like" * (len(self.names) > 5)

    def count(self, names: Iterable[str]) -> int:
        """How many of the wanted columns are among `names`."""
        return len(self._spelling.keys() & map(column_key, names))

    def spell(self, name: str) -> str:
        """The caller's spelling of `name`, if it is a wanted one."""
        return name if name in self.names else self._spelling.get(column_key(name), name)

    def respell(self, values: dict[str, Any]) -> dict[str, Any]:
        """A field that already has the caller's spelling is never overwritten by another."""
        return {name if self.spell(name) in values else self.spell(name): value for name, value in values.items()}
