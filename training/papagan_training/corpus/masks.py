"""Stage 8: phones, identity numbers, accounts, secrets and e-mail addresses become masks."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from ahocorasick_rs import AhoCorasick, Implementation

from papagan_training.common.text import MASKS, fold
from papagan_training.corpus.language import Language, NumberRule, load_shared_masks

# One for one, so that a match in the plain form is at the same place in the text.
_PLAIN = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},
    **dict.fromkeys(map(ord, "‐‑‒–—―−"), ord("-")),
    **dict.fromkeys(map(ord, "\u00a0\u2007\u2009\u202f\u3000\t"), ord(" ")),
}
# What people put between groups of digits where a space is not allowed, or to get past a filter.
_ODD_SEPARATOR = re.compile(r"(?<=[\d)])[_*·•|~\\=#x](?=\d)(?<!(?<!\d)0x)")
_LETTER_FOR_ZERO = re.compile(r"\b[Oo](?=[ (]{0,2}5\d\d)")
# The number rules run only near seven digits or an at sign, which most text has nowhere.
_CLUE = re.compile(
    r"[\d@＠%(\[{](?:(?<=\d)(?:[\W_x]{0,3}\d){6,}|(?<=[@＠])|(?<=%)40"
    r"|(?<=[(\[{]) ?(?:at|et|AT|@) ?[)\]}])"
)
# Dates, with the law's number that a citation adds, and amounts: most long numbers in most texts.
_DATES = re.compile(
    r"[0-3]?\d[./][01]?\d[./]\d{4}(?: ?[-–] ?\d{1,4}(?:/\d{1,3})?)?|\d{4}/\d{1,5}|[1-9]\d?(?:\.\d{3}){2}"
)
_REACH = 120
_LABEL_REACH = 100
_LETTERS = "A-Za-z0-9çğıöşüÇĞİÖŞÜ"
_DOT = r"(?:\.| ?[(\[{](?i:dot|nokta|\.)[)\]}] ?)"
_DOMAIN = rf"(?:[{_LETTERS}-]{{1,63}}{_DOT}){{1,6}}"
_EMAIL = re.compile(
    rf"[{_LETTERS}_][{_LETTERS}_.+-]{{0,63}}+"
    rf"(?:(?:@|%40| ?[(\[{{] ?(?i:at|et|@) ?[)\]}}] ?){_DOMAIN}(?!(?:png|jpe?g|gif|svg|webp)\b)[A-Za-z]{{2,24}}"
    rf"|(?: @ |@ ){_DOMAIN}(?i:com|net|org|edu|gov|tr|kr)(?![a-z])"
    r"|@(?i:gmail|hotmail|outlook|yahoo|yandex|icloud|naver|daum|hanmail))"
)
# A login at a machine has the shape of an address: `git@ornek.com:ekip/proje.git`, `ssh ali@ornek.com`.
_BEFORE_LOGIN = re.compile(r"(?:\b(?:ssh|scp|sftp|rsync|mosh)(?: -\w+(?: [^\s-]\S*)?)* |://(?:[^\s/:@]*:[^\s/@]*)?)$")
_AFTER_LOGIN = re.compile(r"\(\)|:(?:[/~]|[\w.-]{1,100}(?:/|\.git\b))")
_NOT_A_PERSON = re.compile(r"git@|.*@\dx\.|.*\.(?:service|socket|timer|local|localdomain)$")
Span = tuple[int, int, str]


class Masker:
    """Replaces identifiers, and counts them by kind in `counts`.

    `keep` lists what may stay: whole kinds (`tel`), or single numbers and addresses, in any of their spellings.
    """

    def __init__(self, language: Language, keep: Iterable[str] = ()) -> None:
        shared = load_shared_masks()
        self._amount = shared.amount
        self._rules = [
            (re.compile(_bounded(rule.pattern.pattern)), rule)
            for rule in [*shared.first, *language.numbers, *shared.last]
        ]
        self._secrets = shared.secrets
        self._secret_clues = AhoCorasick(
            [clue for rule in shared.secrets for clue in rule.spellings()], implementation=Implementation.DFA
        )
        self._clue_rules = [number for number, rule in enumerate(shared.secrets) for _ in rule.spellings()]
        self._keep = set(map(_identity, keep))
        self.counts: Counter[str] = Counter()

    def __call__(self, text: str) -> str:
        clues = (clue.span() for clue in _CLUE.finditer(text) if not _DATES.fullmatch(clue[0]))
        spans = [
            (start + first, start + last, kind)
            for start, end in _neighbourhoods(clues)
            for first, last, kind in self._find(text[start:end].translate(_PLAIN))
        ]
        spans += self._find_secrets(text)
        parts, done = [], 0
        for start, end, kind in sorted(spans, key=lambda span: (span[0], -span[1])):
            if self._keep and self._keep & {kind, _identity(text[start:end])}:
                continue
            if start >= done:
                parts += [text[done:start], MASKS[kind]]
                self.counts[kind] += 1
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def _find_secrets(self, text: str) -> Iterator[Span]:
        places: dict[int, list[tuple[int, int]]] = {}
        for clue, start, end in self._secret_clues.find_matches_as_indexes(text, overlapping=True):
            places.setdefault(self._clue_rules[clue], []).append((start, end))
        for number, clues in places.items():
            rule = self._secrets[number]
            for start, end in _neighbourhoods(sorted(clues), rule.reach):
                for match in rule.pattern.finditer(text, start, end):
                    yield *match.span(match.lastindex or 0), rule.mask

    def _find(self, text: str) -> list[Span]:
        spans = [match.span() for match in _EMAIL.finditer(text) if not _is_login(match)]
        found = [(start, end, "email") for start, end in spans]
        text = _LETTER_FOR_ZERO.sub("0", _ODD_SEPARATOR.sub("-", text))
        for pattern, rule in self._rules:
            text = _blank(text, spans)
            spans = list(self._matches(text, pattern, rule))
            if rule.mask:
                found += [(start, end, rule.mask) for start, end in spans]
        return found

    def _matches(self, text: str, pattern: re.Pattern[str], rule: NumberRule) -> Iterator[tuple[int, int]]:
        match = pattern.search(text)
        while match:
            start = match.start()
            end = start + _CHECKS[rule.check](match[0])
            taken = end > start and self._fits(rule, text, start, end)
            if taken:
                yield start, end
            match = pattern.search(text, end if taken else start + 1)

    def _fits(self, rule: NumberRule, text: str, start: int, end: int) -> bool:
        number = text[start:end]
        if rule.after and not rule.after.search(fold(text[max(0, start - _LABEL_REACH) : start])):
            return False
        if rule.before and not rule.before.match(fold(text[end : end + _LABEL_REACH])):
            return False
        if rule.digits and not rule.digits[0] <= len(_digits(number)) <= rule.digits[1]:
            return False
        if rule.unless_amount and self._amount.match(text, end):
            return False
        return not _is_column(number) and bool(rule.after or rule.before or not _is_series(text, start, end))


def _identity(value: str) -> str:
    """Equal for the spellings of one address or number: `+90 (532) 123 45 67` and `05321234567`."""
    digits = "".join(map(str, _digits(value)))
    return fold(value.strip()) if "@" in value or len(digits) < 7 else re.sub(r"^0*(?:90(?=\d{10}))?0*", "", digits)


def _is_login(address: re.Match[str]) -> bool:
    before = address.string[max(0, address.start() - 60) : address.start()]
    return bool(
        _BEFORE_LOGIN.search(before)
        or _AFTER_LOGIN.match(address.string, address.end())
        or _NOT_A_PERSON.match(address[0])
    )


def _is_series(text: str, start: int, end: int) -> bool:
    """Sizes, prices or measurements in a row: `256 512 1024`, or any stretch of a longer row of like numbers."""
    groups = re.split("[ -]", text[start:end])
    if len(groups) < 3 or not all(re.fullmatch(r"[1-9]\d{1,4}", group) for group in groups):
        return False
    values = list(map(int, groups))
    if all(value % 25 == 0 or value % 32 == 0 for value in values):
        return True
    if len(groups) > 3 or " " not in text[start:end] or 530 <= values[0] < 560:
        return False
    # Three groups with a number on either side are no phone, unless they start as a Turkish mobile does.
    around = text[max(0, start - 9) : start] + "#" + text[end : end + 9]
    return bool(re.search(r"\b[1-9]\d{1,3} #|# [1-9]\d{2,3}\b", around))


def _bounded(pattern: str) -> str:
    """Digit look-arounds rather than word boundaries: suffixes and labels attach directly to numbers."""
    flags = "i" if pattern.startswith("(?i)") else ""
    return rf"(?<!\d)(?{flags}:{pattern.removeprefix('(?i)')})(?!\d)"


def _is_column(number: str) -> bool:
    """An identifier may be wrapped once, but figures on a line each are a table."""
    breaks = len(re.findall("\n+", number))
    return breaks > 1 or (breaks == 1 and not re.search(r"\d \d", number))


def _neighbourhoods(clues: Iterable[tuple[int, int]], reach: int = _REACH) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    for first, last in clues:
        start = max(0, first - _REACH)
        if spans and start <= spans[-1][1]:
            start = spans.pop()[0]
        spans.append((start, last + reach))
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
