"""Stage 8: phones, national ids, accounts and e-mail addresses become masks."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from papagan_training.common.text import MASKS, fold
from papagan_training.corpus.language import Language, NumberRule, load_shared_masks
from papagan_training.corpus.repair import repair

# One for one, so that a match in the plain form is at the same place in the text.
_PLAIN = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},
    **dict.fromkeys(map(ord, "‐‑‒–—―−"), ord("-")),
    **dict.fromkeys(map(ord, "\u00a0\u2007\u2009\u202f\u3000"), ord(" ")),
}
# The rules run only near seven digits or an at sign, which most text has nowhere.
_CLUE = re.compile(
    r"[\d@＠%(\[{](?:(?<=\d)(?:[\s().\-/‐-―−－]{0,3}\d){6,}|(?<=[@＠])|(?<=%)40|(?<=[(\[{]) ?(?:at|et|AT|@) ?[)\]}])"
)
_REACH = 120
_LETTERS = "A-Za-z0-9çğıöşüÇĞİÖŞÜ"
_DOT = r"(?:\.| ?[(\[{](?i:dot|nokta|\.)[)\]}] ?)"
_DOMAIN = rf"(?:[{_LETTERS}-]{{1,63}}{_DOT}){{1,6}}"
_EMAIL = re.compile(
    rf"[{_LETTERS}_][{_LETTERS}_.+-]{{0,63}}+"
    rf"(?:(?:@|%40| ?[(\[{{] ?(?i:at|et|@) ?[)\]}}] ?){_DOMAIN}(?!(?:png|jpe?g|gif|svg|webp)\b)[A-Za-z]{{2,24}}"
    rf"|(?: @ |@ ){_DOMAIN}(?i:com|net|org|edu|gov|tr|kr)(?![a-z])"
    r"|@(?i:gmail|hotmail|outlook|yahoo|yandex|icloud|naver|daum|hanmail))"
)
_MARKUP = re.compile(r"&#|&nbsp|</|[\xad\u200b-\u200f\u2060]")
_MAX_DEPTH = 32


class Masker:
    """Replaces identifiers, and counts them by kind in `counts`."""

    def __init__(self, language: Language) -> None:
        shared = load_shared_masks()
        self._amount = shared.amount
        self._rules = [
            (re.compile(_bounded(rule.pattern.pattern)), rule)
            for rule in [*shared.first, *language.numbers, *shared.last]
        ]
        self.counts: Counter[str] = Counter()

    def __call__(self, text: str) -> str:
        parts, done = [], 0
        for start, end in _neighbourhoods(text):
            for first, last, kind in sorted(self._find(text[start:end].translate(_PLAIN))):
                parts += [text[done : start + first], MASKS[kind]]
                done = start + last
                self.counts[kind] += 1
        return "".join([*parts, text[done:]]) if parts else text

    def metadata(self, value: Any, name: str = "", depth: int = 0) -> Any:
        """A masked copy of any value, made of what JSON can hold. `name` is that of the field it is in."""
        if value is None or isinstance(value, bool):
            return value
        if depth > _MAX_DEPTH or isinstance(value, bytes) or (isinstance(value, float) and not math.isfinite(value)):
            return None
        if isinstance(value, dict):
            return {self(str(key)): self.metadata(item, str(key), depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.metadata(item, name, depth + 1) for item in value]
        if isinstance(value, float) and not value.is_integer():
            return value
        if isinstance(value, int | float):
            digits = str(int(value))
            return value if (masked := self._field(digits, name)) == digits else masked
        text = str(value)
        # A field stays as it came, unless repair brings an identifier to light.
        if _MARKUP.search(text) and (masked := self._field(mended := repair(text), name)) != mended:
            return masked
        return self._field(text, name)

    def _field(self, text: str, name: str) -> str:
        """A column called `hesap_no` labels its numbers as those words would in a text."""
        if not _CLUE.search(text):
            return text
        label = " ".join(re.findall(r"[^\W\d_]+", name[-40:])) + ": "
        return self(label + text).removeprefix(label)

    def _find(self, text: str) -> list[tuple[int, int, str]]:
        spans = [match.span() for match in _EMAIL.finditer(text)]
        found = [(start, end, "email") for start, end in spans]
        for pattern, rule in self._rules:
            text = _blank(text, spans)
            spans = list(self._matches(text, pattern, rule))
            if rule.mask:
                found += [(start, end, rule.mask) for start, end in spans]
        return found

    def _matches(self, text: str, pattern: re.Pattern[str], rule: NumberRule) -> Iterator[tuple[int, int]]:
        position = 0
        while match := pattern.search(text, position):
            start = match.start()
            end = start + _CHECKS[rule.check](match[0])
            if (
                end > start
                and not _is_column(text[start:end])
                and not (rule.digits and not rule.digits[0] <= len(_digits(match[0])) <= rule.digits[1])
                and not (rule.after and not rule.after.search(fold(text[max(0, start - 40) : start])))
                and not (rule.unless_amount and self._amount.match(text, end))
            ):
                yield start, end
                position = end
            else:
                position = start + 1


def _bounded(pattern: str) -> str:
    """Digit look-arounds rather than word boundaries: suffixes and labels attach directly to numbers."""
    flags = "i" if pattern.startswith("(?i)") else ""
    return rf"(?<!\d)(?{flags}:{pattern.removeprefix('(?i)')})(?!\d)"


def _is_column(number: str) -> bool:
    """An identifier may be wrapped once, but figures on a line each are a table."""
    breaks = len(re.findall("\n+", number))
    return breaks > 1 or (breaks == 1 and not re.search(r"\d[ -]\d", number))


def _neighbourhoods(text: str) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    for clue in _CLUE.finditer(text):
        start = max(0, clue.start() - _REACH)
        if spans and start <= spans[-1][1]:
            start = spans.pop()[0]
        spans.append((start, clue.end() + _REACH))
    return spans


def _blank(text: str, spans: list[tuple[int, int]]) -> str:
    parts, done = [], 0
    for start, end in spans:
        parts += [text[done:start], "\0" * (end - start)]
        done = end
    return "".join([*parts, text[done:]])


def _digits(text: str) -> list[int]:
    return [int(character) for character in text if character.isdecimal()]


# Each check returns how much of the match is the identifier: 0 if it fails.


def _luhn(text: str) -> int:
    digits = _digits(text)[::-1]
    total = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return len(text) if total % 10 == 0 else 0


def _tckn(text: str) -> int:
    d = _digits(text)
    if len(d) != 11:  # A language file's own pattern may match fewer.
        return 0
    return len(text) if d[9] == (7 * sum(d[0:9:2]) - sum(d[1:8:2])) % 10 and d[10] == sum(d[:10]) % 10 else 0


def _iban(text: str) -> int:
    """Lengths differ by country, so the match may have run on into the next word or number."""
    for group in reversed(list(re.finditer(r"[^\W_]+", text))):
        code = "".join(filter(str.isalnum, text[: group.end()]))
        # Turks often leave the TR out.
        code = "TR" + code if len(code) == 24 and code.isdecimal() else code
        if len(code) < (26 if code[:2].upper() == "TR" else 15) or not code.isascii() or code[0].isdecimal():
            break
        if int("".join(str(int(character, 36)) for character in code[4:] + code[:4])) % 97 == 1:
            return group.end()
    return 0


_CHECKS = {None: len, "luhn": _luhn, "tckn": _tckn, "iban": _iban}
