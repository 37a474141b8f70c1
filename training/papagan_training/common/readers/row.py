"""What the readers yield, and how column names are matched."""

import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from papagan_training.common.text import fold


@dataclass(frozen=True, slots=True)
class Row:
    """One record. `line` counts from 1: the line it starts on, or its row in a sheet, Parquet file or data set."""

    values: dict[str, Any]
    file: str
    line: int
    sheet: str | None = None

    @property
    def place(self) -> str:
        return _place(self.file, self.line, self.sheet)


@dataclass(frozen=True, slots=True)
class BrokenRow:
    """A record that could not be read. The reason never quotes the record, which may be private."""

    reason: str
    file: str
    line: int
    sheet: str | None = None

    @property
    def place(self) -> str:
        return _place(self.file, self.line, self.sheet)

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


OnBroken = Callable[[BrokenRow], None]


def _place(file: str, line: int, sheet: str | None) -> str:
    return f"{file}, line {line}" if sheet is None else f"{file}, sheet {sheet}, row {line}"


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Equal for names that differ in case, accents, spaces or punctuation: `Yanıt`, `YANIT:` and ` yanit`."""
    letters = unicodedata.normalize("NFKD", fold(name[:200]).replace("ı", "i"))
    return "".join(filter(str.isalnum, letters))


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
        return len(self._spelling.keys() & {column_key(name) for name in names if len(name) < 200})

    def spell(self, name: str) -> str:
        """The caller's spelling of `name`, if it is a wanted one."""
        return name if name in self.names else self._spelling.get(column_key(name), name)

    def respell(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name if (ours := self.spell(name)) in values else ours: value for name, value in values.items()}
