"""Stage 7: finding test items in documents, whatever the layout of the test set.

Every text in an item is searched for. Eight words in a row are a hit. So is a whole text of five to seven words, unless
it is one of a list of choices, which are often just names. Anything shorter counts only beside the item's first text:
a three-word premise together with its three-word answer.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from papagan.errors import PapaganError
from papagan.files import read_json, write_json
from papagan_training.common.readers import ROW_FORMATS, Input, file_format, read_documents, read_rows
from papagan_training.corpus.document import Words

RUN = 8
ENOUGH = 5
# What a fragment proves: a hit by itself, or one half of a hit.
_ALONE, _FIRST, _OTHER = range(3)
# SQuAD and XQuAD keep many items in one record.
_NESTED_ITEMS = ("data", "paragraphs", "qas")
_FILTER_BITS = 24


def build_index(sources: list[Input], encoding: str, prepare: Callable[[str], str], folder: Path) -> None:
    """`prepare` repairs and masks a text as the documents are."""
    items: list[dict[str, Any]] = []
    entries = [np.empty((0, 4), np.uint64)]
    unsearchable = 0
    for source in sources:
        before = len(items) + unsearchable
        for file, line, record in _items(source, encoding):
            texts = [(prepare(text), listed) for text, listed in _texts(record, False)]
            fragments = list(_fragments([(Words(text), listed) for text, listed in texts]))
            if not fragments:
                unsearchable += 1
                continue
            for hashes, length, role in fragments:
                entry = np.empty((len(hashes), 4), np.uint64)
                entry[:, 0], entry[:, 1:] = hashes, (length, role, len(items))
                entries.append(entry)
            items.append({"file": prepare(file), "line": line, "text": " | ".join(text for text, _ in texts)[:200]})
        if len(items) + unsearchable == before:
            raise PapaganError(f"{source} holds no test item.")
    table = np.concatenate(entries)
    folder.mkdir()
    np.save(folder / "fragments.npy", np.ascontiguousarray(table[table[:, 0].argsort()].T))
    write_json(folder / "items.json", {"items": items, "unsearchable": unsearchable})


def read_items(folder: Path) -> dict[str, Any]:
    return read_json(folder / "items.json")


def _items(source: Input, encoding: str) -> Iterator[tuple[str, int, Any]]:
    if isinstance(source, Path) and file_format(source) not in ROW_FORMATS:
        for document in read_documents([source], encoding=encoding):
            for offset, line in enumerate(document.text.split("\n")):
                if line.strip():
                    yield document.file, document.line + offset, line
        return
    is_table, sheets = isinstance(source, Path) and file_format(source) in ("csv", "excel"), set()
    for row in read_rows(source, encoding=encoding):
        if is_table and row.sheet not in sheets:
            sheets.add(row.sheet)
            # A table may have no header, and then its first item has been taken for one.
            if any(len(name.split()) >= ENOUGH for name in row.values):
                yield row.file, row.line - 1, dict(enumerate(row.values))
        yield from ((row.file, row.line, record) for record in _records(row.values))


def _records(record: Any) -> Iterator[Any]:
    nested = [key for key in _NESTED_ITEMS if isinstance(record, dict) and isinstance(record.get(key), list)]
    own = {key: value for key, value in record.items() if key not in nested} if nested else record
    if not nested or any(_texts(own, False)):
        yield own
    for key in nested:
        for inner in record[key]:
            yield from _records(inner)


def _texts(value: Any, listed: bool) -> Iterator[tuple[str, bool]]:
    """Strings of several words, which leaves out ids and labels; and whether each lies in a list."""
    if isinstance(value, str) and len(value.split(maxsplit=1)) > 1:
        yield value, listed
    elif isinstance(value, dict):
        for inner in value.values():
            yield from _texts(inner, listed)
    elif isinstance(value, list):
        for inner in value:
            yield from _texts(inner, True)


def _fragments(texts: list[tuple[Words, bool]]) -> Iterator[tuple[Any, int, int]]:
    texts = [(words, listed) for words, listed in texts if len(words) > 1]
    halves = []
    for index, (words, listed) in enumerate(texts):
        length = min(len(words), RUN)
        if length == RUN or (length >= ENOUGH and (index == 0 or not listed)):
            yield words.ngrams(length), length, _ALONE
        elif index and len(texts[0][0]) < ENOUGH <= len(texts[0][0]) + length:
            first = texts[0][0].spaced
            if words.spaced not in first and first not in words.spaced:
                halves.append((words.ngrams(length), length, _OTHER))
    if halves:
        first_words = texts[0][0]
        yield from [(first_words.ngrams(len(first_words)), len(first_words), _FIRST), *halves]


class Index:
    def __init__(self, folder: Path) -> None:
        self._hashes, lengths, self._roles, self._items = np.asarray(np.load(folder / "fragments.npy", mmap_mode="r"))
        self._lengths = np.unique(lengths).tolist()
        # Most n-grams are turned away by this table before the slower search.
        self._maybe = np.zeros(2**_FILTER_BITS, bool)
        self._maybe[self._hashes >> np.uint64(64 - _FILTER_BITS)] = True

    def hits(self, words: Words) -> list[int]:
        """The numbers of the items that occur in a text."""
        if not self._lengths:
            return []
        hashes = np.concatenate([words.ngrams(length) for length in self._lengths])
        hashes = np.unique(hashes[self._maybe[hashes >> np.uint64(64 - _FILTER_BITS)]])
        starts, ends = np.searchsorted(self._hashes, hashes), np.searchsorted(self._hashes, hashes, "right")
        found: list[set[int]] = [set(), set(), set()]
        for start, end in zip(starts[starts < ends].tolist(), ends[starts < ends].tolist(), strict=True):
            for role, item in zip(self._roles[start:end].tolist(), self._items[start:end].tolist(), strict=True):
                found[role].add(item)
        return sorted(found[_ALONE] | (found[_FIRST] & found[_OTHER]))
