"""Stage 1: mend a text, and split one that is too long. Every pattern here runs in linear time."""

import html
import re
from collections.abc import Iterator, Sequence

import numpy as np

from papagan.tokenizer import clean_text
from papagan_training.common.text import fold, last_break

_BLOCK_TAGS = (
    "address|article|aside|blockquote|body|br|center|dd|div|dl|dt|figcaption|figure|footer|form|h[1-6]|head|header|hr|"
    "html|li|main|nav|ol|p|pre|section|table|tbody|tfoot|thead|title|tr|ul"
)
_INLINE_TAGS = (
    "a|abbr|b|big|button|cite|code|del|em|font|i|iframe|img|input|ins|kbd|label|link|mark|meta|nobr|noscript|nowiki|"
    "o:p|option|ref|s|script|select|small|source|span|strike|strong|style|sub|sup|svg|tt|u|var|video|wbr"
)
# Known names only, and attributes only with a value: `<dosya>` and `a<b ve c>d` are text.
_REST_OF_TAG = r"(?:\s*/?|\s[^<>=]{0,100}+=[^<>]{0,5000}+)>"
_HTML = [
    (re.compile(r"<(script|style)\b[^<>]{0,500}>(?:[^<]++|<(?!/?(?:script|style)\b))*+</\1\s*>", re.I), ""),
    (re.compile(r"<!--(?:[^<-]++|<(?!!--)|-(?!->))*+-->|<(?:!doctype|\?xml)[^<>]{0,300}>", re.I), ""),
    (re.compile(rf"</?(?:{_BLOCK_TAGS}){_REST_OF_TAG}", re.I), "\n"),
    (re.compile(rf"</?t[dh]{_REST_OF_TAG}", re.I), " "),
    (re.compile(rf"</?(?:{_INLINE_TAGS}){_REST_OF_TAG}", re.I), ""),
    # A tag cut off by the end of the text.
    (re.compile(rf"<(?:{_BLOCK_TAGS}|{_INLINE_TAGS})\s+[\w-]+=[\"'][^<>\n]{{0,500}}\Z", re.I), ""),
]
# Only with the semicolon: `?a=1&copy=2` is part of an address.
_ENTITY = re.compile(r"&(?:#\d{1,7}|#[xX][\da-fA-F]{1,6}|[A-Za-z][A-Za-z\d]{1,31});|&nbsp")
_TARGET = r"\((?:[^()\s]|\([^()\s]{0,200}\)){0,2000}+(?: \"[^\"\n]{0,300}\")?\)"
# Each pattern runs only if its clue is in the text.
_MARKDOWN = [
    ("![", re.compile(rf"!\[[^\[\]\n]{{0,500}}\]{_TARGET}"), ""),
    ("](", re.compile(rf"\[([^\[\]\n]{{0,500}})\](?=\([^()\s]{{0,200}}[/.#:]){_TARGET}"), r"\1"),
    ("[[", re.compile(r"\[\[(?:[^\[\]|\n]{0,200}\|)?([^\W\d][^\[\]|\n]{0,200})\]\]"), r"\1"),
    ("[/", re.compile(r"\[/?(?:b|u|url|img|quote|color|size|font|center)(?:=[^\[\]\n]{0,300})?\]", re.I), ""),
    ("**", re.compile(r"(?<![\w*])(\*{2,3})([^\s*](?:[^*\n]{0,500}[^\s*])?)\1(?!\*)"), r"\2"),
    ("```", re.compile(r"^ *```[\w+-]* *$", re.M), ""),
    ("`", re.compile(r"(?<![\w`])(`{1,2})([^`\n]{1,200})\1(?!`)"), r"\2"),
    ("# ", re.compile(r"^ ?#{1,6} +", re.M), ""),
    ("==", re.compile(r"^ ?(={2,6}) ?([^=\n]{1,200}?) ?\1 ?$", re.M), r"\2"),
    ("---", re.compile(r"^[ |:-]{3,}+$", re.M), ""),
    # What is left where a template or a foreign name was cut out.
    ("(,", re.compile(r" ?\(,[ ,;]*+\)"), ""),
]
_ODD = re.compile("[\x00-\x09\x0b-\x1f\x7f-\xa0\xad\u1680\u2000-\u200f\u2028-\u202f\u205f-\u2069\u3000\u3164\ufeff]")
_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]{0,30}m")
_LINE_BREAKS = "\r\x0b\x0c\x85\u2028\u2029"
_SPACES = re.compile("  +")
_BLANK_LINES = re.compile("\n\n\n+")
_RUN = re.compile(r"(\D)\1\1\1+")
_BOILERPLATE_LINE = 150


def repair(text: str, boilerplate: Sequence[str] = ()) -> str:
    """`boilerplate` holds folded phrases; a short line that has one is removed."""
    text = _characters(text)
    # Twice, for text that was escaped twice.
    for _ in range(2):
        if "&" in text:
            text = _characters(_ENTITY.sub(lambda match: html.unescape(match[0]), text))
    if "<" in text:
        for pattern, replacement in _HTML:
            text = pattern.sub(replacement, text)
    for clue, pattern, replacement in _MARKDOWN:
        if clue in text:
            text = pattern.sub(replacement, text)
    text = clean_text(_SPACES.sub(" ", text) if "  " in text else text)
    lines = (line.strip(" ") for line in text.split("\n"))
    text = "\n".join(line for line in lines if not _is_boilerplate(line, boilerplate))
    return _shorten_runs(_BLANK_LINES.sub("\n\n", text)).strip()


def _shorten_runs(text: str) -> str:
    """Few texts have four equal characters in a row, and numpy sees that much sooner than the pattern does."""
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    same = codes[1:] == codes[:-1]
    return _RUN.sub(r"\1\1\1", text) if (same[2:] & same[1:-1] & same[:-2]).any() else text


def _characters(text: str) -> str:
    if "\x1b" in text:
        text = _TERMINAL_COLOUR.sub("", text)
    return _ODD.sub(_plain_character, text.replace("\r\n", "\n"))


def _plain_character(match: re.Match[str]) -> str:
    character = match[0]
    if character in _LINE_BREAKS:
        return "\n"
    if character == "\u200d":  # The joiner belongs inside emoji.
        return character if match.string[match.end() : match.end() + 1] > "\u2100" else ""
    return " " if character.isspace() or character == "\u3164" else ""


def _is_boilerplate(line: str, phrases: Sequence[str]) -> bool:
    return 0 < len(line) <= _BOILERPLATE_LINE and any(map(fold(line).__contains__, phrases))


def split(text: str, most: int) -> Iterator[str]:
    """Pieces of at most `most` characters and of about equal length, so that the last is no scrap."""
    start = 0
    while (left := len(text) - start) > most:
        even = left // -(-left // most)
        end = last_break(text, start + even * 2 // 3, start + min(most, even * 5 // 4))
        # Only a text with no space at all could be cut inside a mask.
        if (mask := text.rfind("<|", end - 8, end + 1)) >= 0 and text.find("|>", mask, end) < 0:
            end = mask
        yield text[start:end].strip()
        start = end
    yield text[start:].strip()
