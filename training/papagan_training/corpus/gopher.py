"""Stage 3: the Gopher rules (Rae et al., 2021), with each language's own limits."""

from functools import cache

import numpy as np

from papagan_training.corpus.document import Doc, Words
from papagan_training.corpus.language import GopherLimits, Language
from papagan_training.corpus.lexicon import Lexicon, character_table

_BULLETS = ("*", "·", "•", "‧", "ㆍ", "●", "▪", "■", "◦", "►", "▶")
_ELLIPSES = ("...", "…")
# Below this, one line or phrase is a large share of any text and proves nothing.
_FEW = 3
_SHORT_LINE = 25
# The limits on repetition were fitted to web pages. Laws, rulings and contracts repeat their set phrases by design,
# so they get this many times as much. Spam made from a template is still well above that.
_LEGAL_ALLOWANCE = 2.5
_LEGAL_TERM_SHARE = 0.01


def broken_rule(doc: Doc, language: Language, min_chars: int) -> str | None:
    """The first rule that the document breaks."""
    limits, lines = language.gopher, doc.lines
    if len(doc.words) < max(1, min_chars // 12):
        return "too_few_words"
    count = len(doc.text.split())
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
    rule = _repeated_lines(doc, limits, 1) or _repetition(doc.words, limits, len(doc.text), 1)
    if rule and _legal_terms(tuple(language.legal_terms)).count(doc.words) >= max(_FEW, _LEGAL_TERM_SHARE * count):
        allowance = _LEGAL_ALLOWANCE
        return _repeated_lines(doc, limits, allowance) or _repetition(doc.words, limits, len(doc.text), allowance)
    return rule


@cache
def _legal_terms(terms: tuple[str, ...]) -> Lexicon:
    return Lexicon((list(terms), 1))


def _repeated_lines(doc: Doc, limits: GopherLimits, allowance: float) -> str | None:
    # A table's cells and a program's brackets recur by nature, so short lines count only by their characters.
    long = [line for line in doc.lines if len(line) >= _SHORT_LINE]
    many = len(long) - len(set(long)) > allowance * limits.repeated_lines * len(doc.lines)
    characters = sum(map(len, doc.lines)) - sum(map(len, set(doc.lines)))
    return (
        "repeated_lines" if many or characters > allowance * limits.repeated_line_characters * len(doc.text) else None
    )


def _exceeds(found: int, share: float, total: int) -> bool:
    return found >= _FEW and found > share * total


def _repetition(words: Words, limits: GopherLimits, characters: int, allowance: float) -> str | None:
    """Longer runs of words repeat no more than shorter ones, so most texts are cleared after two sorts."""
    longest = max(map(len, words.list)) + 1
    most = len(words)
    for n, share in sorted(limits.top_ngrams.items()):
        if most < _FEW or most * n * longest <= share * characters:
            continue
        values, counts = np.unique(words.ngrams(n), return_counts=True)
        most = int(counts.max(initial=0))
        if most >= _FEW:
            start = int((words.ngrams(n) == values[counts.argmax()]).argmax())
            if most * len(" ".join(words.list[start : start + n])) > share * characters:
                return "top_ngram"
    least_limit = min(limits.repeated_ngrams.values(), default=0) * characters * allowance
    for n, share in sorted(limits.repeated_ngrams.items()):
        ordered = np.sort(words.ngrams(n))
        if np.count_nonzero(ordered[1:] == ordered[:-1]) * n * longest <= least_limit:
            break
        repeated = _repeated_characters(words, n)
        if repeated > share * characters * allowance:
            return "repeated_ngrams"
        if repeated <= least_limit:
            break
    return None


def _repeated_characters(words: Words, n: int) -> int:
    """The letters of all words that lie in a run of `n` seen earlier in the text."""
    hashes = words.ngrams(n)
    seen_before = np.ones(len(hashes), np.int32)
    seen_before[np.unique(hashes, return_index=True)[1]] = 0
    covered = np.flatnonzero(np.convolve(seen_before, np.ones(n, np.int32)))
    return sum(len(words.list[index]) for index in covered.tolist())
