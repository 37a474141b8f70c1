"""Stage 1: repair a text without changing what it says, and split one that is too long."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator

import numpy as np

from papagan.tokenizer import clean_text
from papagan_training.common.text import last_break
from papagan_training.corpus.boilerplate import Boilerplate
from papagan_training.corpus.language import Language
from papagan_training.corpus.markup import set_code_aside, strip_markup, unescape
from papagan_training.corpus.mojibake import repair_code_page, repair_utf8

_ODD = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\xa0\xad\u1680\u2000-\u200f\u2028-\u202f\u205f-\u2069\u3000\u3164\ufb00-\ufb06\ufeff]"
)
_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]{0,30}m")
_LINE_BREAKS = "\r\x0b\x0c\x85\u2028\u2029"
_SPACES = re.compile("[ \t]{2,}|\t")
_BLANK_LINES = re.compile("\n\n\n+")
# Stands for a piece of code while the text round it is repaired. `_ODD` has removed every NUL by then.
_CODE_NUMBER = re.compile(r"\0(\d+)\0")
_CODE_SIGN = re.compile(r"[={}<>_#$\\]|\w[(\[]|//|--")
_RUN = re.compile(r"(\D)\1\1\1+")
# Stretched for emphasis: marks, laughter, faces and words. In anything else a run may be a value.
_EMPHASIS = re.compile(r"([!?.…~ㄱ-ㅣ\U0001F600-\U0001F64F])\1\1\1+|(?<=:)(\))\2\2\2+|^([-=_*#])\3{9,}$")
_PLAIN_WORD = re.compile(r"[\"“(]?([^\W\d_]+)(?:['’][^\W\d_]+)?[\"”).,;:!?…]*")
_VALUE = re.compile(r"[A-Z]+|[a-fA-F]+|[acgtu]+|[ivxlcdm]+|[ydmhsga]+|.*[a-z][A-Z].*|.*xxxx.*")


class Repairer:
    def __init__(self, language: Language) -> None:
        self._misread = language.misread
        self._boilerplate = Boilerplate(language)

    def __call__(self, text: str) -> str:
        code: list[str] = []

        def stand_in(piece: str) -> str:
            code.append(_CODE_NUMBER.sub(lambda inner: code[int(inner[1])], piece))
            return f"\0{len(code) - 1}\0"

        text = set_code_aside(_characters(text), stand_in)
        for _ in range(2):  # Twice, for text that was escaped twice.
            if "&" in text:
                text = "\0".join(_characters(unescape(part)) for part in text.split("\0"))
        if self._misread:
            text = repair_code_page(text, self._misread)
        text = clean_text(strip_markup(self._boilerplate.remove_marks(text)))
        lines = map(self._boilerplate.trim, _tidy_lines(text))
        text = _BLANK_LINES.sub("\n\n", "\n".join(line for line in lines if line is not None))
        text = _shorten_runs(text).strip("\n")
        if code:
            text = _CODE_NUMBER.sub(lambda match: clean_text(code[int(match[1])]), text).replace("\0", "").strip("\n")
        return text


def _characters(text: str) -> str:
    text = repair_utf8(text)
    if "\x1b" in text:
        text = _TERMINAL_COLOUR.sub("", text)
    return _ODD.sub(_plain_character, text.replace("\r\n", "\n"))


def _plain_character(match: re.Match[str]) -> str:
    character = match[0]
    if character in _LINE_BREAKS:
        return "\n"
    if character == "\u200d":  # The joiner belongs inside emoji.
        return character if match.string[match.end() : match.end() + 1] > "\u2100" else ""
    if character.isspace() or character == "\u3164":
        return " "
    return unicodedata.normalize("NFKC", character) if character.isalpha() else ""  # Ligatures, such as PDFs have.


def _tidy_lines(text: str) -> Iterator[str]:
    """One space between words. Indented lines stay as they are, as code and outlines need, unless they are prose."""
    if text.startswith((" ", "\t")):
        text = textwrap.dedent(text)
    previous, in_block = "", False
    for line in text.split("\n"):
        content = line.strip(" \t")
        indent = line[: line.index(content[0])] if content else ""
        opened = in_block or previous.endswith((":", "{"))
        if content:
            deep_enough = len(indent.expandtabs()) >= (1 if opened else 2)
            in_block = bool(previous) and deep_enough and (in_block or not _is_prose(content))
            previous = content
        if content and in_block:
            yield indent + content
        else:
            yield _SPACES.sub(" ", content) if "  " in content or "\t" in content else content


def _is_prose(line: str) -> bool:
    if line.startswith(("-", "*", "•")) or _CODE_SIGN.search(line):
        return False
    return line.count(" ") >= 7 or (not line[0].islower() and line.endswith((".", "!", "?", "…")))


def _shorten_runs(text: str) -> str:
    """Few texts have four equal characters in a row, and numpy sees that much sooner than a pattern does."""
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    same = (codes[1:] == codes[:-1]) & (codes[1:] != ord(" "))
    if all(text[start].isdigit() for start in np.flatnonzero(same[2:] & same[1:-1] & same[:-2])):
        return text
    return re.sub(r"\S{4,}", lambda token: _shorten(token[0]) if _RUN.search(token[0]) else token[0], text)


def _shorten(token: str) -> str:
    word = _PLAIN_WORD.fullmatch(token)
    if word and len(set(word[1].lower())) > 1 and not _VALUE.fullmatch(word[1][:200]):
        return _RUN.sub(r"\1\1\1", token)
    return _EMPHASIS.sub(lambda run: run[0][:3], token)


def split(text: str, most: int) -> Iterator[str]:
    """Pieces of at most `most` characters and of about equal length, so that the last is no scrap."""
    start = 0
    while len(text) - start > most:
        left = len(text) - start
        even = left // -(-left // most)
        end = last_break(text, start + even * 2 // 3, start + min(most, even * 5 // 4))
        # Only a text with no space at all could be cut inside a mask.
        mask = text.rfind("<|", end - 8, end + 1)
        if mask >= 0 and text.find("|>", mask, end) < 0:
            end = mask
        yield text[start:end].rstrip().lstrip("\n")
        start = end
    yield text[start:].rstrip().lstrip("\n")
