import datetime

import openpyxl
import pytest

from papagan_training.common.readers import read_rows

DAY = datetime.datetime(2031, 3, 9, 14, 5)
SHOWN = [
    (49.9, '#,##0.00\\ "₺"', "49,90 ₺"),
    (1249.9, "#,##0.00 [$₺-41F]", "1.249,90 ₺"),
    (49.9, '_-* #,##0.00\\ "₺"_-;\\-* #,##0.00\\ "₺"_-;_-* "-"??\\ "₺"_-;_-@_-', "49,90 ₺"),
    (5, '0.00 "TL, K.D.V. dahil"', "5,00 TL, K.D.V. dahil"),
    (15000, '#,##0"원"', "15,000원"),
    (5321234567, "00000000000", "05321234567"),
    (5321234567, "0###\\ ###\\ ##\\ ##", "0532 123 45 67"),
    (5321234567, "[<=9999999]###\\-####;\\(###\\)\\ ###\\-####", "(532) 123-4567"),
    (0.185, "%0.0", "%18,5"),
    (2.675, "0.00", "2,68"),
    (14, '0 "gün"', "14 gün"),
    (12345678901234, "General", "12345678901234"),
    (0.1 + 0.2, "General", "0,3"),
    (False, "General", "FALSE"),
    (DAY, "dd.mm.yyyy", "09.03.2031"),
    (DAY, "DD\\.MM\\.YYYY", "09.03.2031"),
    (DAY, "mm-dd-yy", "09.03.2031"),
    (DAY, "m/d/yy h:mm", "09.03.2031 14:05"),
    (DAY, "yyyy-mm-dd", "2031-03-09"),
    (DAY, "[$-41F]d\\ mmmm\\ yyyy;@", "9 Mart 2031"),
    (DAY, "[$-F800]dddd\\,\\ mmmm\\ dd\\,\\ yyyy", "9 Mart 2031 Pazar"),
    (DAY, "[$-409]mmmm d, yyyy", "March 9, 2031"),
    (DAY, "mmmm yyyy", "Mart 2031"),
    (datetime.time(9, 30), "hh.mm", "09.30"),
    (datetime.timedelta(hours=30), "[h]:mm", "30:00"),
]


def read(book, tmp_path):
    book.save(tmp_path / "a.xlsx")
    broken = []
    rows = [
        tuple(row.values.values()) for row in read_rows(tmp_path / "a.xlsx", ["soru", "cevap"], on_broken=broken.append)
    ]
    return rows, [(row.sheet, row.line, row.reason) for row in broken]


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize(("value", "code", "shown"), SHOWN)
def test_a_cell_is_read_as_it_is_shown(tmp_path, value, code, shown):
    book = workbook(["Soru"], [value])
    book.active["A2"].number_format = code
    assert read(book, tmp_path) == ([(shown,)], [])


def test_what_is_hidden_is_left_out_and_reported(tmp_path):
    book = workbook(
        ["Soru", "Cevap", "Not", "Cevap"], ["a", "eski", "iç", "1"], ["b", "eski", "iç", "2"], ["c", "", "", "3"]
    )
    book.active.row_dimensions[3].hidden = True
    book.active.column_dimensions.group("B", "C", hidden=True)
    for state in ("hidden", "veryHidden"):
        sheet = book.copy_worksheet(book.active)
        sheet.title = sheet.sheet_state = state
    rows, broken = read(book, tmp_path)
    assert rows == [("a", "1"), ("c", "3")]
    assert len(list(read_rows(tmp_path / "a.xlsx", ["soru"]))) == 2
    assert broken == [
        ("Sheet", 3, "the row is hidden"),
        ("hidden", 1, "the sheet is hidden"),
        ("veryHidden", 1, "the sheet is hidden"),
    ]


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    book = workbook(["Soru"], ["Soru", "Cevap"], ["a", "ortak"], ["b"], ["c"], ["d", "uzun"], [], ["e"])
    for cells in ("A1:C1", "B2:C2", "B3:C5", "A6:A7", "B6:B7"):
        book.active.merge_cells(cells)
    book.active.row_dimensions[3].hidden = True
    assert read(book, tmp_path)[0] == [("b", "ortak"), ("c", "ortak"), ("d", "uzun"), ("e", "")]
