"""Text that some earlier program read in the wrong encoding: repaired where its letters can be told, else counted."""

import re

import ftfy  # It also registers the sloppy codecs.

from papagan_training.corpus.language import Misread

# How the later bytes of a UTF-8 character look in a Western or Turkish code page.
_SECOND_BYTE = "\x80-\xbfŒœŠšŸŽžƒˆ˜–—‘-„†-•…‰‹›€™"
# One of those after a first byte, a control character, or what the code pages of DOS and the Mac make of a first byte.
_UTF8_CLUE = re.compile(f"[{_SECOND_BYTE}√≈├┼](?:(?<=[ÂÃÄÅâêëìíðğ].)|(?<=[\x80-\x9fƒ√≈├┼]))")
_TURKISH_PAIRS = {
    letter.encode().decode(page): letter for letter in "çğıöşüâîûÇĞİÖŞÜ" for page in ("sloppy-windows-1252", "latin-1")
}
_TURKISH_PAIR = re.compile("|".join(_TURKISH_PAIRS))
_DAMAGED = re.compile(rf"\w\ufffd|\ufffd\w|[a-zçöü][ÃÄÅ]|[ÃÄÅ][{_SECOND_BYTE}]|\w[├┼]|[├┼]\w")
_LOST_LETTER = re.compile(r"(?<!\S)[^\W\d]*+(?:\?{1,3}[a-zçöü]++)++\?*+[.,;!]?(?!\S)")
_SENTENCE = re.compile(r"[^.!?\n]+")
_WORD = re.compile(r"[^\W\d_]{2,}")


def repair_utf8(text: str) -> str:
    """`Ã§alÄ±ÅŸ` is `çalış`. ftfy passes over some lone pairs, which in Turkish have only one reading."""
    if not _UTF8_CLUE.search(text):
        return text
    text = "\n".join(ftfy.fix_encoding(line) if _UTF8_CLUE.search(line) else line for line in text.split("\n"))
    return _TURKISH_PAIR.sub(lambda pair: _TURKISH_PAIRS[pair[0]], text)


def repair_code_page(text: str, misread: Misread) -> str:
    """`Yaðmur baþladý` is `Yağmur başladı`, but `Guðmundur` is a name."""
    if not any(map(text.__contains__, misread.wrong)):
        return text
    table = str.maketrans(misread.wrong, misread.right)
    sound_elsewhere = any(map(text.__contains__, misread.right))

    def repair_sentence(sentence: re.Match[str]) -> str:
        suspects = {word for word in _WORD.findall(sentence[0]) if word.translate(table) != word}
        wrong = {word for word in suspects if not misread.unless.search(word)}
        partly_sound = any(map(sentence[0].__contains__, misread.right))
        if 2 * len(wrong) <= len(suspects) and not partly_sound:
            return sentence[0]
        # A capitalised word may be a foreign name, unless more shows that the sentence was misread.
        common = {word for word in wrong if not word.istitle() or misread.even_in_names.search(word)}
        first, second, *_ = *_WORD.findall(sentence[0]), "", ""
        opens_sentence = first in wrong and not second.istitle()
        if partly_sound or (sound_elsewhere and not (common or opens_sentence)):
            return _WORD.sub(lambda word: word[0].translate(table) if word[0] in common else word[0], sentence[0])
        return sentence[0].translate(table)

    return _SENTENCE.sub(repair_sentence, text)


def damaged_words(text: str) -> int:
    """Words that lost a letter for good: `��renci`, `ö?renci`."""
    count = 0
    if any(map(text.__contains__, "\ufffdÃÄÅ├┼")):
        count += sum(1 for word in text.split() if _DAMAGED.search(word))
    if re.search(r"\?[a-z]", text):
        # People leave out the space after a question, but then their other letters are whole.
        count += sum(len(_LOST_LETTER.findall(line)) for line in _lines_without(text, "ışğ"))
    return count


def _lines_without(text: str, letters: str) -> list[str]:
    return [line for line in re.split(r"\n|\. ", text) if not any(map(line.__contains__, letters))]
