"""The main text of a web page."""

import email.policy
from pathlib import Path
from typing import Any

from resiliparse.extract.html2text import extract_plain_text
from resiliparse.parse.encoding import bytes_to_str
from resiliparse.parse.html import HTMLTree
from w3lib.encoding import html_body_declared_encoding

from papagan.errors import PapaganError
from papagan_training.common.readers.streams import (
    MAX_RECORD,
    WEB_ARCHIVES,
    codec,
    format_suffix,
    read_whole,
    wrong_encoding,
)
from papagan_training.common.text import script_digits

# Finding the main text takes time quadratic in the depth, so whatever lies deeper is first reduced to its text.
MAX_DEPTH = 100
_JOINER = "\u2060"


def page_text(path: Path, encoding: str) -> str:
    """Without menus, scripts and footers."""
    content, declared = read_whole(path, MAX_RECORD), None
    if format_suffix(path) in WEB_ARCHIVES:
        # What a browser saves as "a single file" is a MIME message: the page, then its pictures and frames.
        page: Any = email.message_from_bytes(content, policy=email.policy.default).get_body(("html",))
        if page is None:
            raise PapaganError(f"{path} is not a web archive that holds a page. Save the page as .html.")
        content, declared = page.get_payload(decode=True), page.get_content_charset()
    declared = declared or html_body_declared_encoding(content)
    try:
        tree: Any = HTMLTree.parse(bytes_to_str(content, "utf-8", "strict", [declared or codec(encoding)]))
    except (UnicodeError, LookupError):
        fault = PapaganError(f"{path} declares the encoding {declared}, but is not in it. Save it as UTF-8.")
        raise fault if declared else wrong_encoding(path, encoding) from None
    for element in tree.document.query_selector_all("body" + " > *" * MAX_DEPTH):
        element.inner_text = _flat_text(element.html)
    for element in tree.document.query_selector_all("sup, sub"):
        if element.first_element_child is None:
            # The invisible joiner keeps a lone digit from being dropped as an icon.
            element.text = script_digits(element.text, element.tag) + _JOINER
    return extract_plain_text(tree, main_content=True, list_bullets=False, alt_texts=False).replace(_JOINER, "")


def _flat_text(markup: str) -> str:
    # Lists are indented by their depth, which is quadratic too.
    tree = markup.replace("<ul", "<div").replace("<ol", "<div").replace("<li", "<div")
    return extract_plain_text(tree, alt_texts=False, skip_elements=["nav", "aside", "footer"])
