import io
from pathlib import Path

import docx
import matplotlib
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import BaseDocTemplate, Frame, PageTemplate, Paragraph

from papagan.errors import PapaganError
from papagan_training.common.readers import read_documents
from tests.corpus.prose import clean, prose, rows_of

pdfmetrics.registerFont(TTFont("Sans", Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")))
PICTURE = Image.new("L", (20, 20))


def read(path):
    broken = []
    texts = [document.text for document in read_documents([path], on_broken=broken.append)]
    return texts, [row.reason for row in broken]


def write_pdf(path, *pages, **options):
    """A page is its lines, or None for a scan. Each has a header and a number."""
    canvas = Canvas(str(path), initialFontName="Sans", **options)
    for number, lines in enumerate(pages, 1):
        if lines is None:
            canvas.drawImage(ImageReader(PICTURE), 0, 0, 595, 842)
        for row, line in enumerate(lines or ()):
            canvas.drawString(72, 760 - 15 * row, line)
        if lines and len(pages) > 1:
            canvas.drawString(72, 800, "Örnek A.Ş. Çalışan El Kitabı")
            canvas.drawString(280, 40, f"- {number} -")
        canvas.showPage()
    canvas.save()
    return path


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("justified", [False, True])
def test_typeset_paragraphs_come_back_whole_without_headers(tmp_path, columns, justified):
    def decorate(canvas, document):
        canvas.setFont("Sans", 9)
        canvas.drawString(
            72, 790, "Yıllık Rapor" if document.page % 2 else f"Bölüm {'AB'[document.page > 3]} · {document.page}"
        )
        canvas.drawString(72, 50, f"Gizlidir. Sayfa {document.page} / 99")

    paragraphs = [prose(seed, 4) for seed in range(80)]
    frames = [Frame(72 + 230 * n, 80, 450 / columns - 10, 680) for n in range(columns)]
    style = ParagraphStyle("body", fontName="Sans", fontSize=11, leading=15, spaceAfter=10, alignment=4 * justified)
    template = BaseDocTemplate(str(tmp_path / "a.pdf"), pageTemplates=[PageTemplate(frames=frames, onPage=decorate)])
    template.build([Paragraph(text, style) for text in paragraphs])
    [text], broken = read(tmp_path / "a.pdf")
    assert text.split() == " ".join(paragraphs).split() and not broken
    # Where a paragraph fills the last line of a page, nothing shows that it ends there.
    assert len(set(paragraphs) & set(text.split("\n"))) >= 72


def test_words_broken_at_the_end_of_a_line_or_page_are_joined(tmp_path):
    first = [
        "Yıllık izinler her yıl başında yeniden değer-",
        "lendirilir ve sonuç çalışana ayrıca e-",
        "posta ile bildi-",
    ]
    second = [
        "rilir. Sosyo-ekonomik ve başka sosyo-",
        "ekonomik işler Ankara-",
        "İzmir yolunda, 2019-",
        "2021 arasında Bursa'",
        "da sürdü.",
    ]
    assert read(write_pdf(tmp_path / "a.pdf", first, second))[0] == [
        "Yıllık izinler her yıl başında yeniden değerlendirilir ve sonuç çalışana ayrıca e-posta ile bildirilir. "
        "Sosyo-ekonomik ve başka sosyo-ekonomik işler Ankara-İzmir yolunda, 2019-2021 arasında Bursa'da sürdü."
    ]


def test_body_lines_that_recur_at_the_top_of_pages_stay(tmp_path):
    pages = [[f"MADDE {number}", "Taraflar anlaşmıştır.", "Şöyle ki:", "a) bir", "b) iki"] for number in (1, 2, 3)]
    [text], _ = read(write_pdf(tmp_path / "a.pdf", *pages))
    assert text.split("\n") == [line for page in pages for line in page]


def test_scans_and_files_that_do_not_open_are_named_and_stop_nothing(tmp_path):
    (tmp_path / "in").mkdir()
    write_pdf(tmp_path / "in/a.pdf", [prose(seed, 1) for seed in range(8)], None, [prose(9, 1), prose(10, 1)])
    scan = write_pdf(tmp_path / "in/b.pdf", None, None)
    write_pdf(tmp_path / "in/c.pdf", ["Gizli."], encrypt="parola")
    (tmp_path / "in/d.pdf").write_bytes(b"%PDF-1.4 cut")
    (tmp_path / "in/e.docx").write_bytes(b"PK cut")
    report = clean(tmp_path / "in", tmp_path / "out")
    causes = ["1 of its 3 pages, from page 2, are scans", "it is a scan", "has a password", "not a PDF", "not a Word"]
    assert [cause in row["reason"] for cause, row in zip(causes, report["broken_rows"], strict=True)] == [True] * 5
    assert [row["source"] for row in rows_of(tmp_path / "out/kept")] == ["in"]
    with pytest.raises(PapaganError, match=r"b\.pdf: the PDF has no text: it is a scan.*OCR"):
        clean(scan, tmp_path / "scan")


def test_a_word_document_is_read_as_it_is_shown(tmp_path):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Üst bilgi"
    document.add_heading("Başlık")
    paragraph = document.add_paragraph("Alan 10")
    paragraph.add_run("6").font.superscript = True
    paragraph.add_run(" gizli").font.hidden = True
    changes = {"del": "<w:delText> eski</w:delText>", "moveFrom": "<w:t>x</w:t>", "ins": "<w:t>, yeni</w:t>"}
    for tag, text in changes.items():
        paragraph._p.append(parse_xml(f"<w:{tag} {nsdecls('w')}><w:r>{text}</w:r></w:{tag}>"))
    table = document.add_table(2, 2)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "Fiyatlar"
    table.cell(1, 0).text, table.cell(1, 1).text = "Çay", "5 ₺"
    control = f"<w:sdt {nsdecls('w')}><w:sdtContent><w:p><w:r><w:t>Son.</w:t></w:r></w:p></w:sdtContent></w:sdt>"
    table._tbl.addnext(parse_xml(control))
    document.save(tmp_path / "a.docx")
    assert read(tmp_path / "a.docx") == (["Başlık\n\nAlan 10⁶, yeni\n\nFiyatlar\nÇay | 5 ₺\n\nSon."], [])


def test_a_word_document_of_pictures_is_named_as_a_scan(tmp_path):
    document, picture = docx.Document(), io.BytesIO()
    PICTURE.save(picture, "png")
    document.add_picture(picture)
    document.save(tmp_path / "a.docx")
    texts, [reason] = read(tmp_path / "a.docx")
    assert not texts and "scans" in reason
