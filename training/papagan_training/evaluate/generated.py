"""Measures of what a model writes. Neither needs a model to judge it."""

import math
from collections import Counter
from collections.abc import Sequence

from papagan_training.common.text import fold, words

_RUN = 4
_STRETCH = 15
# A Turkish word's first five letters stand in well for its stem.
_STEM = 5


def repetition(text: str) -> float | None:
    """The share of its word 4-grams that repeat an earlier one."""
    grams = _grams(words(fold(text)))
    return 1 - len(set(grams)) / len(grams) if grams else None


def coherence(openings: Sequence[str], completions: Sequence[str]) -> list[float]:
    """For each completion, how well it keeps to its subject: 0.5 is chance, and 1 the best.

    Each stretch of 15 words is compared with the text before it, and with as much of each other text. It wins where it
    shares more rare stems with its own. Repeated 4-grams count for nothing, so a loop only ties.
    """
    texts = [words(fold(f"{opening} {text}")) for opening, text in zip(openings, completions, strict=True)]
    stems = list(map(_fresh_stems, texts))
    texts_with = Counter(stem for text in stems for stem in set(text))
    weights = {stem: math.log(len(texts) / count) if stem else 0 for stem, count in texts_with.items()}
    scores = []
    for number, own in enumerate(stems):
        wins = []
        for start in range(len(words(openings[number])), len(own), _STRETCH):
            stretch = set(own[start : start + _STRETCH])
            shared = [math.fsum(weights[stem] for stem in stretch.intersection(text[:start])) for text in stems]
            ours = shared.pop(number)
            wins += [(ours > theirs) + (ours == theirs) / 2 for theirs in shared]
        scores.append(sum(wins) / len(wins) if wins else 0.5)
    return scores


def _grams(said: list[str]) -> list[tuple[str, ...]]:
    return [tuple(said[start : start + _RUN]) for start in range(len(said) - _RUN + 1)]


def _fresh_stems(said: list[str]) -> list[str]:
    """Each word's stem, or nothing where the word is part of a repeated 4-gram."""
    stems, seen = [word[:_STEM] for word in said], set()
    for start, gram in enumerate(_grams(said)):
        if gram in seen:
            stems[start : start + _RUN] = [""] * _RUN
        seen.add(gram)
    return stems
