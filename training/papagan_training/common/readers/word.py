"""The body of a Word document, with tracked changes accepted. Headers, footers, notes and hidden text stay out."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docx
from docx.oxml.ns import qn

from papagan_training.common.readers.row import BrokenRow
from papagan_training.common.readers.streams import MAX_WHOLE, open_seekable
from papagan_training.common.text import script_digits

# Deleted and moved-away text, and the second copy of a text box that Word keeps for old programs.
_LEFT_OUT = {qn("w:del"), qn("w:moveFrom"), "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"}


def word_text(path: Path) -> tuple[int, str] | BrokenRow:
    with open_seekable(path) as stream:
        try:
            if sum(part.file_size for part in zipfile.ZipFile(stream).infolist()) > MAX_WHOLE:
                return BrokenRow(f"the document unpacks to more than {MAX_WHOLE >> 30} GiB", str(path), 1)
            body = docx.Document(stream).element.body
        except Exception:  # The library passes on the errors of zipfile and lxml as they come.
            return BrokenRow("the file is damaged, has a password, or is not a Word document", str(path), 1)
    text = "\n\n".join(_blocks(body))
    if not text and body.xpath(".//w:drawing | .//w:pict"):
        return BrokenRow("the document holds pictures and no text; if they are scans, run OCR first", str(path), 1)
    return 1, text


def _outermost(parent: Any, *tags: str) -> Iterator[Any]:
    """Word wraps paragraphs and runs in content controls, links, insertions and more."""
    for child in parent:
        if child.tag in map(qn, tags):
            yield child
        elif child.tag not in _LEFT_OUT:
            yield from _outermost(child, *tags)


def _blocks(parent: Any) -> Iterator[str]:
    """Each paragraph, text box and table. A table has a line for each row."""
    for block in _outermost(parent, "w:p", "w:tbl"):
        if block.tag == qn("w:p"):
            texts = ["".join(map(_run_text, _outermost(block, "w:r"))), *_blocks(block)]
        else:
            rows = ([" ".join(_blocks(cell)) for cell in _outermost(row, "w:tc")] for row in _outermost(block, "w:tr"))
            texts = ["\n".join(" | ".join(cells) for cells in rows if any(cells))]
        yield from filter(str.strip, texts)


def _run_text(run: Any) -> str:
    style = run.rPr
    if style is not None and style.vanish is not None and style.vanish.val:
        return ""
    if style is not None and (style.superscript or style.subscript):
        return script_digits(run.text, "sup" if style.superscript else "sub")
    return str(run.text)
