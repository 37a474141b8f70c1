"""Stage 3: the Gopher rules (Rae et al., 2021), with each language's own limits."""

import numpy as np

from papagan_training.corpus.document import Doc, Words
from papagan_training.corpus.language import GopherLimits, Language
from papagan_training.corpus.lexicon import character_table

_BULLETS = ("*", "·", "•", "‧", "ㆍ", "●", "▪", "■", "◦", "►", "▶")
_ELLIPSES = ("...", "…")
# Below this, one line or phrase is a large share of any text and proves nothing.
_FEW = 3


def broken_rule(doc: Doc, language: Language, min_chars: int) -> str | None:
    """The first rule that the document breaks."""
    limits, lines = language.gopher, doc.lines
    if len(doc.words) < max(1, min_chars // 12):
        return "too_few_words"
    # Repair leaves one space between the words of a line.
    count = doc.text.count(" ") + len(lines)
    if not limits.mean_word_length[0] <= doc.visible / count <= limits.mean_word_length[1]:
        return "mean_word_length"
    if _exceeds(sum(map(doc.text.count, ("#", *_ELLIPSES))), limits.symbol_words, count):
        return "symbols"
    if _exceeds(sum(line.startswith(_BULLETS) for line in lines), limits.bullet_lines, len(lines)):
        return "bullets"
    if _exceeds(sum(line.endswith(_ELLIPSES) for line in lines), limits.ellipsis_lines, len(lines)):
        return "ellipses"
    if doc.count(character_table(language.letters)) < limits.own_letters * doc.visible:
        return "own_letters"
    distinct = set(lines)
    repeated = sum(map(len, lines)) - sum(map(len, distinct))
    if len(lines) - len(distinct) > limits.repeated_lines * len(lines):
        return "repeated_lines"
    if repeated > limits.repeated_line_characters * len(doc.text):
        return "repeated_lines"
    return _repetition(doc.words, limits, len(doc.text))


def _exceeds(found: int, share: float, total: int) -> bool:
    return found >= _FEW and found > share * total


def _repetition(words: Words, limits: GopherLimits, characters: int) -> str | None:
    for n, share in sorted(limits.top_ngrams.items()):
        values, counts = np.unique(words.ngrams(n), return_counts=True)
        if not len(counts) or counts.max() == 1:
            return None  # Nothing longer can repeat either.
        top = counts.argmax()
        start = int((words.ngrams(n) == values[top]).argmax())
        if counts[top] >= _FEW and counts[top] * len(" ".join(words.list[start : start + n])) > share * characters:
            return "top_ngram"
    for n, share in sorted(limits.repeated_ngrams.items()):
        repeated = _repeated_characters(words, n)
        if repeated > share * characters:
            return "repeated_ngrams"
        if repeated <= min(limits.repeated_ngrams.values()) * characters:
            break  # Longer runs cover no more than shorter ones.
    return None


def _repeated_characters(words: Words, n: int) -> int:
    """The letters of all words that lie in a run of `n` seen earlier in the text."""
    hashes = words.ngrams(n)
    ordered = np.sort(hashes)
    if not (ordered[1:] == ordered[:-1]).any():
        return 0
    seen_before = np.ones(len(hashes), np.int32)
    seen_before[np.unique(hashes, return_index=True)[1]] = 0
    covered = np.flatnonzero(np.convolve(seen_before, np.ones(n, np.int32)))
    return sum(len(words.list[index]) for index in covered.tolist())
