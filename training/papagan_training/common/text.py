"""Letter case and words, as Turkish needs them."""

import re

from papagan.tokenizer import clean_text

_WORD = re.compile(r"\w++(?:'\w++)*+")


def fold(text: str) -> str:
    """The form in which texts are compared: NFC, lower case with I as ı and İ as i, and one kind of apostrophe.

    Other marks stay, so `şık` and `sık` remain two words.
    """
    text = clean_text(text).replace("İ", "i").replace("I", "ı").lower()
    # Software that ignores Turkish lowers İ to i and a combining dot.
    return _plain_apostrophes(text.replace("i\u0307", "i"))


def words(text: str) -> list[str]:
    """The runs of letters and digits in NFC text. `İzmir'de` and `İzmir’de` are both the one word `İzmir'de`."""
    return _WORD.findall(_plain_apostrophes(text).replace("_", " "))


def stem(word: str) -> str:
    """A word from `words` without the suffix after its apostrophe: `İzmir'de` gives `İzmir`."""
    return word.partition("'")[0]


def _plain_apostrophes(text: str) -> str:
    return text.replace("’", "'").replace("ʼ", "'").replace("´", "'")
