"""Stage 4: how much a text looks like running prose, from 0 to 1."""

import math

import numpy as np

from papagan_training.corpus.document import Doc
from papagan_training.corpus.language import Language
from papagan_training.corpus.lexicon import Lexicon, character_table

_SENTENCE_ENDS = (".", "!", "?", "…", '"', "”", "’", "'", "»", ":", ";", ")", "。")
_CAPITALS = "A-ZÀ-ÖØ-ÞĞİŞΑ-ΩА-Я"
_NOT_LETTERS = r"\W\d_"
_WINDOW = 200
# Each share starts from this many words of ordinary prose, so a short text is not judged on one word.
_PRIOR = 25


class Quality:
    def __init__(self, language: Language) -> None:
        self._usual_share = language.function_word_share
        self._function_words = Lexicon((language.function_words, 1))
        self._spam = Lexicon((language.spam, 1), (["http", "https", "www"], 0.5))

    def __call__(self, doc: Doc) -> float:
        """The product of the signals: any one of them can sink a text, and none alone below 0.2."""
        return math.prod(0.2 + 0.8 * signal for signal in self.signals(doc).values()) if len(doc.words) else 0.0

    def signals(self, doc: Doc) -> dict[str, float]:
        """Each rises from about 0 at the first bound to about 1 at the second."""
        count = len(doc.words)
        letters = len(doc.codes) - doc.count(character_table(_NOT_LETTERS))
        in_sentences = sum(len(line) for line in doc.lines if line.endswith(_SENTENCE_ENDS) or len(line) > 150)
        function_words = (self._function_words.count(doc.words) / self._usual_share + _PRIOR) / (count + _PRIOR)
        spam = sum(weight * times for weight, times in self._spam.found(doc.words).values())
        return {
            "sentences": _ramp((in_sentences + 100) / (len(doc.text) + 100), 0.1, 0.8),
            "function_words": _ramp(function_words, 0.15, 0.7),
            "letters": _ramp(letters / doc.visible, 0.55, 0.88),
            "capitals": _ramp(doc.count(character_table(_CAPITALS)) / max(letters, 1), 0.7, 0.15),
            "variety": _ramp(_variety(doc), 0.2, 0.55),
            "spam": _ramp(spam / (count + _PRIOR), 0.06, 0.01),
            "intact": _ramp(sum(map(doc.text.count, "\ufffdÃÅÄþðý")) / doc.visible, 0.02, 0.005),
        }


def _variety(doc: Doc) -> float:
    """The share of distinct words within windows, which unlike the overall share does not fall with length."""
    hashes = doc.words.ngrams(1)
    width = min(_WINDOW, len(hashes))
    windows = np.sort(hashes[: len(hashes) // width * width].reshape(-1, width))
    return (int(np.count_nonzero(windows[:, 1:] != windows[:, :-1])) + len(windows)) / windows.size


def _ramp(value: float, bad: float, good: float) -> float:
    """An S-curve, so that good texts still differ in score."""
    return 0.5 + 0.5 * math.tanh(3.5 * ((value - bad) / (good - bad) - 0.45))
