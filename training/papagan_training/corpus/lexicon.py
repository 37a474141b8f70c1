"""Searching a text for many words and phrases at once."""

import re
import unicodedata
from collections import Counter
from functools import cache

import numpy as np
from ahocorasick_rs import AhoCorasick, Implementation, MatchKind
from numpy.typing import NDArray

from papagan_training.common.text import fold, words
from papagan_training.corpus.document import Words

# Shorter words turn into other words without their accents.
_LEAST_TO_UNACCENT = 6


class Lexicon:
    """Terms from several lists, each list with a weight. `*` at either end of a term stands for any letters.

    Where terms overlap the earliest and then the longest wins, so one of weight 0 makes an exception to another.
    """

    def __init__(self, *lists: tuple[list[str], float]) -> None:
        self._weights = {
            _pattern(spelling): weight
            for terms, weight in lists
            for term in terms
            for spelling in _spellings(fold(term))
        }
        self._search = AhoCorasick(list(self._weights), MatchKind.LeftmostLongest, implementation=Implementation.DFA)

    def count(self, text: Words) -> int:
        return len(self._search.find_matches_as_strings(text.spaced))

    def found(self, text: Words) -> dict[str, tuple[float, int]]:
        """The weight and the count of each term that occurs."""
        counts = Counter(self._search.find_matches_as_strings(text.spaced))
        return {term.strip(): (self._weights[term], count) for term, count in counts.items() if self._weights[term]}


def _pattern(term: str) -> str:
    return ("" if term.startswith("*") else " ") + "  ".join(words(term)) + ("" if term.endswith("*") else " ")


def _spellings(term: str) -> list[str]:
    """As written, and as typed on an English keyboard."""
    if len(term.strip("*")) < _LEAST_TO_UNACCENT:
        return [term]
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", term.replace("ı", "i")))
    return [term, unicodedata.normalize("NFC", bare)]


@cache
def character_table(characters: str) -> NDArray[np.bool_]:
    """For `Doc.count`: which code units are in a regular expression's character class."""
    table = np.zeros(2**16, bool)
    if characters:
        table[[match.start() for match in re.finditer(f"[{characters}]", "".join(map(chr, range(2**16))))]] = True
    return table
