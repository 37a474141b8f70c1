"""Plain text files and web pages."""

import email.policy
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError, needs_extra
from papagan_training.common.readers.streams import (
    MAX_RECORD,
    WEB_ARCHIVES,
    codec,
    format_suffix,
    open_bytes,
    open_text,
    wrong_encoding,
)

TEXT_PIECE = 2**20
# Finding the main text takes time quadratic in the depth. Browsers stop nesting at 512.
MAX_DEPTH = 4000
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
        from resiliparse.parse.html import HTMLTree
    with open_bytes(path) as stream:
        content = stream.read(MAX_RECORD + 1)
    if len(content) > MAX_RECORD:
        raise PapaganError(f"{path} is a page of more than {MAX_RECORD >> 20} MiB.")
    declared = None
    if format_suffix(path) in WEB_ARCHIVES:
        content, declared = _archived_page(path, content)
    if not declared and (tag := _CHARSET.search(content, 0, 4096)):
        declared = tag[1].decode()
    markup = _decode(path, content, declared, encoding)
    tree = HTMLTree.parse(markup)
    if markup.count("<") > MAX_DEPTH and _is_too_deep(tree.body):
        raise PapaganError(f"{path} nests its elements more than {MAX_DEPTH:,} deep.")
    return str(extract_plain_text(tree, main_content=True, list_bullets=False, alt_texts=False))


def _archived_page(path: Path, content: bytes) -> tuple[bytes, str | None]:
    """What a browser saves as "a single file" is a MIME message: the page, then its pictures and frames."""
    page: Any = email.message_from_bytes(content, policy=email.policy.default).get_body(("html",))
    if page is None:
        raise PapaganError(f"{path} is not a web archive that holds a page. Save the page as .html.")
    return page.get_payload(decode=True), page.get_content_charset()


def _decode(path: Path, content: bytes, declared: str | None, encoding: str) -> str:
    from resiliparse.parse.encoding import map_encoding_to_html5

    own = declared and map_encoding_to_html5(declared, False)
    # A declaration that can be read as ASCII is not in UTF-16, whatever it says.
    if not own or own.startswith("utf-16"):
        try:
            return content.decode(codec(encoding))
        except UnicodeError:
            raise wrong_encoding(path, encoding) from None
    # Scripts and editors save a page as UTF-8 and leave its old declaration in it.
    with suppress(UnicodeError):
        return content.decode("utf-8-sig")
    try:
        # On the web, EUC-KR means its superset.
        return content.decode("cp949" if own == "euc_kr" else own)
    except UnicodeError:
        raise PapaganError(
            f"{path} declares the encoding {declared}, but is not in it. Save it as UTF-8, or leave it out."
        ) from None


def _is_too_deep(body: Any) -> bool:
    """By first child and next sibling: going through a list of children takes quadratic time."""
    waiting = [(body, 0)]
    while waiting:
        node, depth = waiting.pop()
        if node is not None:
            if depth > MAX_DEPTH:
                return True
            waiting += [(node.next, depth), (node.first_child, depth + 1)]
    return False
