"""The little that `rewording` knows of Turkish and English words: roots, endings, and which words say little."""

import random
import re
from collections import defaultdict
from functools import cache
from itertools import product
from pathlib import Path

from papagan_training.common.settings import read_yaml
from papagan_training.common.text import words

_STEM = 5  # letters by which words count as the same
_LEAST_ROOT = 3
_VOWELS = "aıoueiöü"
_NARROW = dict(zip(_VOWELS, "ııuuiiüü", strict=True))
_SOFT = {"p": "b", "ç": "c", "k": "ğ"}
_HARD = {soft: hard for hard, soft in _SOFT.items()}
_ALIKE = str.maketrans("bcçdgğıöşü", "pcctkkiosu")


def inflect(root: str, ending: str) -> str:
    """In `ending`, A and I follow the last vowel and D the last letter. A letter in brackets only joins."""
    joint, rest = re.fullmatch(r"(?:\((.)\))?(.*)", ending).groups("")  # type: ignore[union-attr]
    ending = rest if (joint == "I") == (root[-1] in _VOWELS) else joint + rest
    if ending[:1] in ("A", "I") and root[-1] in _SOFT and sum(map(root.count, _VOWELS)) > 1:
        root = root[:-1] + _SOFT[root[-1]]
    for letter in ending:
        vowel = next((each for each in reversed(root) if each in _VOWELS), "e")
        spelt = {"A": "ae"[vowel in "eiöü"], "I": _NARROW[vowel], "D": "dt"[root[-1] in "fstkçşhp"]}
        root += spelt.get(letter, letter)
    return root


class Lexicon:
    """Words are in lower case."""

    def __init__(self, language: str) -> None:
        entries = read_yaml(Path(__file__).with_name("lexicon.yaml"))[language]
        self.fillers: list[str] = entries["fillers"].split(", ")
        self.light_verbs, self.verbs, self.nouns = (entries[key].split() for key in ("light_verbs", "verbs", "nouns"))
        self.noun_endings, self.verb_endings = (["", *entries[key].split()] for key in ("noun_endings", "verb_endings"))
        self._synonyms = [group.split(", ") for group in entries["synonyms"]]
        self._light = {word for filler in self.fillers for word in words(filler)}
        self._light |= {inflect(verb, ending) for verb in self.light_verbs for ending in self.verb_endings}
        self._spelt: dict[str, set[tuple[str, bool]]] = defaultdict(set)  # the endings that may be spelt so
        for is_verb, endings in ((False, self.noun_endings), (True, self.verb_endings)):
            for ending, vowel, last in product(endings, _VOWELS, ("", "l", "s")):
                self._spelt[inflect(vowel + last, ending).removeprefix(vowel + last)].add((ending, is_verb))
        self._readings = cache(self._read)

    def is_light(self, word: str) -> bool:
        """Whether a question on any subject might hold it."""
        return word in self._light

    def stem(self, word: str) -> str:
        """The same for the forms of a word, as a rule."""
        roots = [root for root, _ in self._readings(word) if max(len(root) - 1, len(word) - len(root)) >= _LEAST_ROOT]
        return min(roots or [word], key=len)[:_STEM].translate(_ALIKE)

    def other_form(self, word: str, draw: random.Random) -> str:
        root, is_verb = draw.choice(self._readings(word))
        # Nouns make verbs and verbs make nouns, and a reading may be wrong.
        endings = self.verb_endings if is_verb != (draw.random() < 0.15) else self.noun_endings
        return inflect(root, draw.choice(endings) if draw.random() < 0.85 else "")

    def synonyms(self, word: str) -> list[list[str]]:
        """Short roots begin too many other words."""
        roots = {word, *(root for root, _ in self._readings(word))}
        return [
            group
            for group in self._synonyms
            if any(each in roots or (len(each) > _LEAST_ROOT and word.startswith(each)) for each in group)
        ]

    def _read(self, word: str) -> list[tuple[str, bool]]:
        """The roots from which one ending makes the word, each with whether it is then a verb."""
        readings = []
        for length in range(_LEAST_ROOT, len(word)) if word.isalpha() and len(word) < 40 else ():
            root = word[: length - 1] + _HARD.get(word[length - 1], word[length - 1])
            fitting = self._spelt.get(word[length:], ())
            verbs = {is_verb for ending, is_verb in fitting if inflect(root, ending) == word}
            readings += [(root, is_verb) for is_verb in sorted(verbs)]
        # The last letter of a short word is as likely its own as an ending.
        whole = not readings or all(len(word) - len(root) <= 2 for root, _ in readings)
        return readings + [(word, False)] * whole
