"""Whether a Turkish reply gives an expected answer."""

import re
import string
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

from papagan_training.common.text import fold, stem, words

_VOWELS = "aeıioöuü"
_SOFT = {"p": "b", "ç": "c", "t": "d", "k": "ğ"}
_NUMBERS = frozenset(
    "sıfır bir iki üç dört beş altı yedi sekiz dokuz on yirmi otuz kırk elli altmış yetmiş seksen doksan "  # noqa: SIM905
    "yüz bin milyon milyar buçuk eksi".split()
)
_THOUSANDS = re.compile(r"(?<=\d)\.(?=\d{3}(?!\d))")
_MINUS = re.compile(r"(?<![^\s(:=])[-−](?=\d)")
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_DECIMAL = re.compile(r"(?<=\d)[.,](?=\d)")
# Suffixes in the order in which a noun takes them. A and I follow vowel harmony, and D the voicing of the sound
# before it. A consonant in brackets appears only after a vowel.
_PLURAL = ("lAr",)
_POSSESSIVE = ("(s)I",)
_CASES = ("(y)I", "(y)A", "DA", "DAn", "(n)In", "(y)lA", "DAki")
_CASES_AFTER_POSSESSIVE = ("nI", "nA", "ndA", "ndAn", "nIn", "ylA", "ndAki")
_COPULAS = ("DIr", "(y)DI", "(y)mIş")


def gives_answer(reply: str, accepted: Iterable[str]) -> bool:
    """True if an accepted answer stands in `reply` as whole words, in any letter case, with or without suffixes.

    It does not count inside a longer number, or before `değil`.
    """
    said = _words(reply)
    for answer in map(_words, accepted):
        *head, last = answer
        for start in range(len(said) - len(head)):
            end = start + len(head)
            if said[start:end] != head or not _is_form(said[end], last, compound=bool(head)):
                continue
            before, after = said[start - 1] if start else "", "".join(said[end + 1 : end + 2])
            in_number = (
                (answer[0] in _NUMBERS and before in _NUMBERS)
                or (answer[0][0].isdigit() and before == "eksi")
                or (said[end] in _NUMBERS and any(_is_form(after, number) for number in _NUMBERS))
                or (said[end].isdigit() and stem(after) in ("bin", "milyon", "milyar", "buçuk"))
            )
            if not in_number and not after.startswith("değil"):
                return True
    return False


def turkish_overlap(reply: str, answer: str) -> tuple[bool, float]:
    """Exact match and word F1, where two words are equal whatever their case and suffixes."""
    said, wanted = _words(reply), _words(answer)
    exact = len(said) == len(wanted) and all(map(_same_word, said, wanted))
    spare, missing = Counter(said) - Counter(wanted), Counter(wanted) - Counter(said)
    for word in spare.elements():
        missing -= Counter(islice((other for other in missing if _same_word(word, other)), 1))
    return exact, 2 * (len(wanted) - missing.total()) / max(1, len(said) + len(wanted))


def squad_overlap(reply: str, answer: str) -> tuple[bool, float]:
    """Exact match and word F1 by SQuAD's English rules, which published scores use."""
    said, wanted = (_ARTICLES.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split() for text in (reply, answer))
    if said == wanted:
        return True, 1.0
    return False, 2 * (Counter(said) & Counter(wanted)).total() / (len(said) + len(wanted))


def _same_word(first: str, second: str) -> bool:
    return _is_form(first, stem(second), compound=True) or _is_form(second, stem(first), compound=True)


def _words(text: str) -> list[str]:
    text = fold(text).replace("â", "a").replace("î", "i").replace("û", "u")
    return words(_DECIMAL.sub("v", _THOUSANDS.sub("", _MINUS.sub("eksi ", text))))


def _is_form(word: str, base: str, *, compound: bool = False) -> bool:
    return stem(word) == base or (word.startswith(base[:-1]) and word in _forms(base, compound))


@lru_cache(maxsize=4096)
def _forms(base: str, compound: bool) -> frozenset[str]:
    """A noun's inflections. The last word of a compound (`Van Gölü`) already has its possessive."""
    plain = {base} | _inflect({base}, _PLURAL)
    owned = _inflect(plain, _POSSESSIVE) | ({base} if compound and base[-1] in _VOWELS else set())
    cased = plain | owned | _inflect(plain, _CASES) | _inflect(owned, _CASES_AFTER_POSSESSIVE)
    return frozenset(cased | _inflect(cased, _COPULAS))


def _inflect(bases: set[str], suffixes: Iterable[str]) -> set[str]:
    forms = set()
    for base in bases:
        for suffix in suffixes:
            letters = re.sub(r"\((.)\)", r"\1" if base[-1] in _VOWELS else "", suffix)
            form = base
            for letter in letters:
                form += _sound(letter, form)
            forms.add(form)
            if letters[0] in "AI" and base[-1] in _SOFT:
                soft = "g" if base.endswith("nk") else _SOFT[base[-1]]
                forms.add(base[:-1] + soft + form[len(base) :])
    return forms


def _sound(letter: str, before: str) -> str:
    vowel = next((each for each in reversed(before) if each in _VOWELS), "e")
    if letter == "A":
        return "a" if vowel in "aıou" else "e"
    if letter == "I":
        return "ıiıiuüuü"[_VOWELS.index(vowel)]
    if letter == "D":
        return "t" if before[-1] in "çfhkpsşt" else "d"
    return letter
