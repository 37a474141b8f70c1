"""The text of a PDF file, as paragraphs: running headers are dropped, and wrapped lines and broken words joined."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import pypdfium2
import pypdfium2.raw

from papagan_training.common.readers.row import BrokenRow
from papagan_training.common.readers.streams import open_seekable
from papagan_training.common.text import fold

# PDFium puts one of these for a hyphen at the end of a line, and leaves out the line end.
_LINE_END_HYPHENS = "\x02\ufffe"
_PAGE_NUMBER = re.compile(r"\W*(?:sayfa|page|s\.)?\W*(?:\d{1,4}|[ıivx]{1,6})(?: ?(?:/|of) ?\d+)?\W*")
_ITEM = re.compile(r"[•◦▪■●*–—-] |\(?(?:\d{1,2}|[a-zçğıöşü])\) ")
_SENTENCE_ENDS = tuple('.!?:…"”')
# Shares of a page's height, at its top and bottom: no body text lies in the first, and no header beyond the second.
_MARGIN, _WIDE_MARGIN = 0.07, 0.2


@dataclass(eq=False)
class Line:
    """Positions are in points, upwards from the page's foot. `margin` is the right edge of the line's column."""

    text: str
    left: float
    right: float
    bottom: float
    height: float
    from_edge: float  # the share of the page's height between the line and the nearer end
    margin: float = 0


def pdf_text(path: Path) -> Iterator[tuple[int, str] | BrokenRow]:
    """One text for the file. Scanned pages, and a file that cannot be opened, come as broken rows."""
    pages, pictures = [], []
    try:
        with open_seekable(path) as stream, closing(pypdfium2.PdfDocument(stream)) as document:
            for page in document:
                pages.append(list(_lines(page)))
                pictures.append(any(page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE])))
                page.close()
    except pypdfium2.PdfiumError as error:
        cause = "has a password" if "password" in str(error) else "is damaged, or is not a PDF"
        yield BrokenRow(f"the file {cause}", str(path), 1)
        return
    running = _running_lines(pages)
    pages = [[line for line in lines if line not in running] for lines in pages]
    scans = [number for number, lines in enumerate(pages, 1) if not lines and pictures[number - 1]]
    if not any(pages):
        yield BrokenRow("the PDF has no text: it is a scan or a drawing. Run OCR on it first", str(path), 1)
        return
    if scans:
        reason = f"{len(scans)} of its {len(pages)} pages, from page {scans[0]}, are scans or pictures with no text"
        yield BrokenRow(reason, str(path), scans[0])
    yield 1, _join(list(chain(*pages)))


def _lines(page: Any) -> Iterator[Line]:
    characters = page.get_textpage()
    _, foot, _, top = page.get_bbox()
    # One character for each of PDFium's indices, which its own text functions do not promise.
    text = "".join(chr(pypdfium2.raw.FPDFText_GetUnicode(characters.raw, n)) for n in range(characters.count_chars()))
    lines = []
    for match in re.finditer(rf"\S[^\r\n{_LINE_END_HYPHENS}]*[{_LINE_END_HYPHENS}]?", text):
        words = re.sub(f"[{_LINE_END_HYPHENS}\xad]$", "-", match[0].rstrip())
        middle = len(words[: len(words) // 2 + 1].rstrip()) - 1
        boxes = [characters.get_charbox(match.start() + n, loose=True) for n in (0, middle, len(words) - 1)]
        # The middle one of three, since an accented capital is taller and a footnote's mark smaller.
        _, bottom, _, upper = sorted(boxes, key=lambda box: box[3] - box[1])[1]
        from_edge = min(bottom - foot, top - upper) / max(1, top - foot)
        words = words.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        lines.append(Line(words, boxes[0][0], boxes[-1][2], bottom, upper - bottom, from_edge))
    margins: dict[int, float] = defaultdict(float)
    for line in lines:
        margins[int(line.left // 40)] = max(margins[int(line.left // 40)], line.right)
    for line in lines:
        line.margin = max(margins[int(line.left // 40) + step] for step in (-1, 0, 1))
        yield line


def _running_lines(pages: list[list[Line]]) -> set[Line]:
    """Page numbers, and lines at a page's ends that recur, or that hold a number which rises with the pages."""
    running = set()
    alike: dict[tuple[int, object], dict[int, list[Line]]] = defaultdict(lambda: defaultdict(list))
    for number, lines in enumerate(pages):
        for line in _outer_lines(lines):
            text = fold(line.text)
            if _PAGE_NUMBER.fullmatch(text):
                running.add(line)
            numbers = [] if text.endswith(".") else re.findall(r"(?<!\d)\d{1,4}(?!\d)", text)
            for key in (text, *(int(each) - number for each in numbers)):
                alike[round(line.bottom / 4), key][number].append(line)
    for found in alike.values():
        if len(found) >= (2 if len(pages) <= 4 else 3):
            running.update(*found.values())
    return running


def _outer_lines(lines: list[Line]) -> Iterator[Line]:
    """Those in the margins, and the first and last block where it is short and stands apart from the body."""
    yield from (line for line in lines if line.from_edge < _MARGIN)
    ordered = sorted(lines, key=lambda line: -line.bottom)
    for end in (ordered[:4], ordered[:-5:-1]):
        gaps = (n for n, (a, b) in enumerate(pairwise(end), 1) if abs(a.bottom - b.bottom) > 2 * a.height)
        yield from (line for line in end[: next(gaps, 0)] if line.from_edge < _WIDE_MARGIN)


def _join(lines: list[Line]) -> str:
    # A word that has its hyphen in the middle of some line, such as `e-posta`, keeps it at the end of another.
    compounds = {word for line in lines for word in re.findall(r"\b\w++-\w++", fold(line.text))}
    steps = sorted(a.bottom - b.bottom for a, b in pairwise(lines) if a.bottom - b.bottom > a.height / 2)
    spacing = steps[len(steps) // 4] if steps else 0
    parts = []
    for line, following in pairwise(lines):
        broken = re.search(r"\b(\w++)-$", line.text)
        rest = re.match(r"\w+", following.text)
        if broken and rest:
            keep = fold(f"{broken[1]}-{rest[0]}") in compounds or not _is_one_word(broken[1], rest[0])
            parts.append(line.text if keep else line.text[:-1])
        else:
            parts.append(line.text + _separator(line, following, spacing))
    return "".join([*parts, lines[-1].text])


def _is_one_word(start: str, end: str) -> bool:
    """Not `1914-1918`, `Ankara-İzmir` or `e-devlet`: Turkish leaves no single letter at the end of a line."""
    return len(start) > 1 and (start + end).isalpha() and (end[0].islower() or (start + end).isupper())


def _separator(line: Line, following: Line, spacing: float) -> str:
    """A space where the line was wrapped. `spacing` is the usual step from one line to the next."""
    if _ITEM.match(following.text):
        return "\n"
    goes_on = following.text[0].islower()
    # Turkish breaks a name before its suffix with the apostrophe alone.
    if goes_on and re.search(r"(?:^|\s)[A-ZÇĞİÖŞÜ\d]\w*+['’]$", line.text):
        return ""
    finished = line.text.endswith(_SENTENCE_ENDS)
    width = line.margin - line.left
    next_word = (following.right - following.left) * (len(following.text.split()[0]) + 1) / len(following.text)
    # The likelier it is that the sentence goes on, the more room may be left at the end of the line.
    slack = width * (0.4 if goes_on else 0 if finished else 0.12)
    full = line.right + next_word + slack > line.margin and width > 10 * line.height
    wrapped = full and (goes_on or abs(line.height - following.height) < 0.2 * line.height)
    if line.bottom - following.bottom > 1.35 * max(spacing, line.height):
        return " " if wrapped and goes_on and not finished else "\n\n"
    return " " if wrapped else "\n"
