"""Removing what a site adds to its texts: notices, buttons and a wiki's editing marks."""

import re

from papagan_training.common.text import fold, words
from papagan_training.corpus.language import Language

_LONGEST_LINE = 150
# The parts of a line: its sentences, and the items of a menu or a footer.
_PART_END = re.compile(r"(?<=[.!?] )|(?=[|·•»›→]| [-–—/] )")
_COPYRIGHT = re.compile(r"[©ⓒ]|\(c\)|copyr[iı]ght|^\W*(?:19|20)\d\d\b(?!')")


class Boilerplate:
    """A phrase counts only where it stands alone. A sentence that merely contains one is prose."""

    def __init__(self, language: Language) -> None:
        phrases = sorted(map(fold, language.boilerplate_lines), key=len, reverse=True)
        self._clues = [max(phrase.split("*"), key=len) for phrase in phrases]
        self._phrase = re.compile(rf"(?<!\w)(?:{'|'.join(map(_pattern, phrases))})(?!\w)")
        mark = f"(?:{'|'.join(map(_pattern, language.editing_marks))})"
        several = rf"{mark}(?: ?\| ?{mark})+"
        # One that stands between words like a word may be a button's name.
        single = rf"(?<![\[ ])\[ ?{mark} ?\](?!\()| \[ ?{mark} ?\](?!\(| (?-i:[a-zçğıöşü]))"
        marks = rf" ?[\[(] ?{several} ?[\])]|{single}|\{{\{{{mark}\}}\}}"
        self._marks = re.compile(marks, re.IGNORECASE) if language.editing_marks else None

    def remove_marks(self, text: str) -> str:
        return self._marks.sub("", text) if self._marks and any(map(text.__contains__, "[{|")) else text

    def trim(self, line: str) -> str | None:
        """The line without the boilerplate at its end, or None if it holds no prose beside it."""
        if not 0 < len(line) <= _LONGEST_LINE or not any(map(fold(line).__contains__, self._clues)):
            return line
        parts = [part for part in _PART_END.split(line) if words(part)]
        notices = [self._is_notice(part) for part in parts]
        if not any(notices):
            return line
        if not any(_is_prose(part) for part, notice in zip(parts, notices, strict=True) if not notice):
            return None
        while notices.pop():
            line = line[: line.rindex(parts.pop())]
        return line.rstrip()

    def _is_notice(self, part: str) -> bool:
        rest, found = self._phrase.subn(" ", fold(part))
        if not found or re.search('["“”]', part):
            return False
        if _COPYRIGHT.search(fold(part)):  # The owner's name may stand beside it.
            others = words(rest)
            return len(others) <= 8 and sum(word.islower() and word in others for word in words(part)) <= 2
        return not words(rest)


def _pattern(phrase: str) -> str:
    return re.escape(phrase).replace(r"\*", r"\w*")


def _is_prose(part: str) -> bool:
    """Menus, names and addresses are short or capitalised."""
    plain = sum(word.isalpha() and not word[0].isupper() for word in part.strip(" .!?").split())
    return plain >= (1 if part.rstrip().endswith((".", "!", "?")) else 3) and not _COPYRIGHT.search(fold(part[:12]))
