"""Plain text files and web pages."""

import re
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from papagan.errors import PapaganError, needs_extra
from papagan_training.readers.streams import MAX_RECORD, codec, open_bytes, open_text, wrong_encoding

TEXT_PIECE = 2**20
# Parsing takes time quadratic in the depth. Browsers stop nesting at 512.
MAX_DEPTH = 4000
# Tags that have no end tag, or need none, do not nest.
_NESTING_TAG = re.compile(
    r"<(/?)(?!(?:area|base|br|col|dd|dt|embed|hr|img|input|li|link|meta|option|p|path|source|t[dhr]|wbr)\b)"
    r"[a-z][^<>]{0,2000}+(?<!/)>",
    re.IGNORECASE,
)
_CHARSET = re.compile(rb"""<(?:meta[^>]{0,200}charset|\?xml[^>]{0,50}encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)


def text_pieces(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """The text with the line it starts on; a long file comes in pieces, cut at paragraphs where it has them."""
    line, text = 1, ""
    with open_text(path, encoding) as stream:
        while text := text + stream.read(TEXT_PIECE - len(text)):
            end = len(text) if len(text) < TEXT_PIECE else last_break(text, TEXT_PIECE // 2, TEXT_PIECE)
            piece, text = text[:end], text[end:]
            if "\0" in piece:
                raise wrong_encoding(path, encoding)
            if not piece.isspace():
                yield line, piece
            line += piece.count("\n")


def last_break(text: str, start: int, end: int) -> int:
    """Where to cut between `start` and `end`: after the last paragraph, or else line, sentence or word."""
    for mark in ("\n\n", "\n", ". ", " "):
        if (found := text.rfind(mark, start, end)) >= 0:
            return found + len(mark)
    return end


def page_text(path: Path, encoding: str) -> str:
    """A page's main text, without menus, scripts and footers."""
    with needs_extra("train"):
        from resiliparse.extract.html2text import extract_plain_text
        from resiliparse.parse.encoding import map_encoding_to_html5
    with open_bytes(path) as stream:
        content = stream.read(MAX_RECORD + 1)
    if len(content) > MAX_RECORD:
        raise PapaganError(f"{path} is a page of more than {MAX_RECORD >> 20} MiB.")
    if declared := _CHARSET.search(content, 0, 4096):
        encoding = map_encoding_to_html5(declared[1].decode(), False) or encoding
    try:
        markup = content.decode(codec(encoding))
    except UnicodeError:
        raise wrong_encoding(path, encoding) from None
    if _depth(markup) > MAX_DEPTH:
        raise PapaganError(f"{path} nests its elements more than {MAX_DEPTH:,} deep.")
    return str(extract_plain_text(markup, main_content=True, list_bullets=False, alt_texts=False))


def _depth(markup: str) -> int:
    if markup.count("<") <= MAX_DEPTH:
        return 0
    steps = (-1 if closing else 1 for closing in _NESTING_TAG.findall(markup))
    return max(accumulate(steps, lambda depth, step: max(0, depth + step), initial=0))
