"""Letter case, words and breaks, as Turkish text needs them."""

import re

from papagan.tokenizer import clean_text

# What `clean` puts in the place of personal data. Tokenizers keep each as one piece.
MASKS = {kind: f"<|{kind}|>" for kind in ("tel", "rrn", "acc", "email")}
_SCRIPTS = {
    "sup": str.maketrans("0123456789+-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻"),
    "sub": str.maketrans("0123456789+-−", "₀₁₂₃₄₅₆₇₈₉₊₋₋"),
}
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


def script_digits(text: str, position: str) -> str:
    """A number set as `sup` or `sub`, in characters that show it: 10⁶ must not become 106. Other text stays."""
    return text.translate(_SCRIPTS[position]) if re.fullmatch(r"[+−-]?\d+[+−-]?", text.strip()) else text


def last_break(text: str, start: int, end: int) -> int:
    """Where to cut between `start` and `end`: after the last paragraph, or else line, sentence or word."""
    for mark in ("\n\n", "\n", ". ", " "):
        found = text.rfind(mark, start, end)
        if found >= 0:
            return found + len(mark)
    return end


def _plain_apostrophes(text: str) -> str:
    return text.replace("’", "'").replace("ʼ", "'").replace("´", "'")
