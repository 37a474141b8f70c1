"""Stage 6: exact and near duplicates. A document goes if any earlier one is like it.

A signature is 128 MinHash values over word 5-grams, cut to 16 bits each. Four values side by side are one 64-bit band,
so two documents that share a band are candidates; the share of all 128 that they agree on then decides.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from papagan_training.corpus.document import Hashes, Words

SHINGLE = 5
VALUES = 128
BANDS = VALUES // 4
# A row of the signature table: the bands, a hash of all the words, and the document's number.
EXACT, NUMBER, WIDTH = BANDS, BANDS + 1, BANDS + 2
# The columns in which equal keys are sought.
KEY_COLUMNS = BANDS + 1
_SORTED_AT_ONCE = 2**23
_CHUNK = 2**16

_SEEDS = np.array([xxh3_64_intdigest(bytes([index])) for index in range(VALUES)], np.uint64)[:, None]
_FACTORS = _SEEDS.astype(np.uint32) | np.uint32(1)
_OFFSETS = (_SEEDS >> np.uint64(32)).astype(np.uint32)


def signature(words: Words, text: str, number: int) -> Hashes:
    row = np.empty(WIDTH, np.uint64)
    row[EXACT] = xxh3_64_intdigest((words.spaced if len(words) else text).encode())
    row[NUMBER] = number
    shingles = words.ngrams(SHINGLE) if len(words) >= SHINGLE else row[EXACT : EXACT + 1]
    keys = (shingles >> np.uint64(32)).astype(np.uint32)
    least = np.full(VALUES, 2**32 - 1, np.uint32)
    for start in range(0, len(keys), 1024):  # Small enough to stay in the processor's cache.
        permuted = _FACTORS * keys[start : start + 1024]
        permuted += _OFFSETS
        np.minimum(least, permuted.min(axis=1), out=least)
    row[:BANDS] = least.astype(np.uint16).view(np.uint64)
    return row


def gather(blocks: Iterable[tuple[Hashes, int]], folder: Path) -> None:
    """Join the blocks' signatures, each with its first document's number: one table, and each key column apart."""
    folder.mkdir()
    with ExitStack() as stack:
        table = stack.enter_context((folder / "table").open("wb"))
        columns = [stack.enter_context((folder / f"column-{index}").open("wb")) for index in range(KEY_COLUMNS)]
        for rows, first in blocks:
            rows[:, NUMBER] += np.uint64(first)
            table.write(rows.tobytes())
            for index, column in enumerate(columns):
                column.write(rows[:, index].tobytes())


def _mapped(path: Path) -> Hashes:
    return np.memmap(path, np.uint64, "r") if path.stat().st_size else np.empty(0, np.uint64)


def find_pairs(folder: Path, column: int, similarity: float) -> Iterator[NDArray[np.uint64]]:
    """Rows of (a document, an earlier one like it), among the documents that share a key in this column."""
    table = _mapped(folder / "table").reshape(-1, WIDTH)
    for later, earlier in _candidates(_mapped(folder / f"column-{column}"), neighbours=column != EXACT):
        for start in range(0, len(later), _CHUNK):
            first, second = table[later[start : start + _CHUNK]], table[earlier[start : start + _CHUNK]]
            agreeing = (first.view(np.uint16) == second.view(np.uint16))[:, :VALUES].sum(axis=1)
            yield np.stack([first[:, NUMBER], second[:, NUMBER]], axis=1)[agreeing >= similarity * VALUES]


def _candidates(keys: Hashes, neighbours: bool) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Pair each row with the first of its key and with the one before it, which keeps a huge bucket linear."""
    parts = -(-len(keys) // _SORTED_AT_ONCE)
    for part in range(parts):
        starts = range(0, len(keys), _CHUNK)
        rows = np.concatenate([np.flatnonzero(keys[at : at + _CHUNK] % parts == part) + at for at in starts])
        rows = rows[np.argsort(keys[rows], kind="stable")]
        ordered = keys[rows]
        later = np.flatnonzero(ordered[1:] == ordered[:-1]) + 1
        first = np.searchsorted(ordered, ordered[later])
        yield rows[later], rows[first]
        if neighbours:
            later = later[later - 1 > first]
            yield rows[later], rows[later - 1]


def merge_pairs(pair_files: list[Path], documents: int, target: Path) -> None:
    """Write, for each document, what `verdict` reads: 0, or its earliest original and whether the copy is exact."""
    verdicts = np.lib.format.open_memmap(target, "w+", np.int64, (documents,))
    for column, path in enumerate(pair_files):
        pairs = _mapped(path).view(np.int64).reshape(-1, 2)
        # Larger codes win: exact over near, then earlier over later.
        top = 2 * documents if column == EXACT else documents
        for start in range(0, len(pairs), _CHUNK):
            later, earlier = pairs[start : start + _CHUNK].T
            np.maximum.at(verdicts, later, top - earlier)
    verdicts.flush()


def verdict(verdicts: NDArray[np.int64], number: int) -> tuple[str, int] | None:
    """The rule by which a document is a duplicate, and the number of its original."""
    code, documents = int(verdicts[number]), len(verdicts)
    if code == 0:
        return None
    return ("exact", 2 * documents - code) if code > documents else ("near", documents - code)
