"""A document on its way through the stages, with the views of its text that they share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from papagan_training.common.text import fold, words

Hashes = NDArray[np.uint64]
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Words:
    """The folded words of a text."""

    def __init__(self, text: str) -> None:
        self.folded = fold(text)
        self.list = words(self.folded)
        self._ngrams: list[Hashes] = []

    def __len__(self) -> int:
        return len(self.list)

    @cached_property
    def spaced(self) -> str:
        """Each word with a space of its own on either side, as `Lexicon` searches them."""
        return f" {'  '.join(self.list)} "

    def ngrams(self, n: int) -> Hashes:
        """A hash of every run of `n` words, the same on every machine."""
        if not self._ngrams:
            self._ngrams.append(np.fromiter(map(xxh3_64_intdigest, self.spaced.encode().split()), np.uint64, len(self)))
        while len(self._ngrams) < n:
            self._ngrams.append(self._ngrams[-1][:-1] * _MULTIPLIER + self._ngrams[0][len(self._ngrams) :])
        return self._ngrams[n - 1]


@dataclass
class Doc:
    """`metadata` holds the output row's other fields. The views are made when first used, after the last edit."""

    text: str
    metadata: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def words(self) -> Words:
        return Words(self.text)

    @cached_property
    def lines(self) -> list[str]:
        return [line.lstrip() for line in self.text.split("\n") if line]

    @cached_property
    def codes(self) -> NDArray[np.uint16]:
        """UTF-16 code units, for counting kinds of character by table."""
        return np.frombuffer(self.text.encode("utf-16-le"), np.uint16)

    @cached_property
    def visible(self) -> int:
        """Characters other than white space."""
        return len(self.text) - self.text.count(" ") - self.text.count("\n") - self.text.count("\t")

    def count(self, table: NDArray[np.bool_]) -> int:
        return int(np.count_nonzero(table.take(self.codes)))
