import csv
import datetime
import gzip
import io
import json
import lzma
import subprocess
import sys
import warnings
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from papagan.errors import PapaganError
from papagan_training.common.readers import HubDataset, read_rows

COLUMNS = ["soru", "yanıt"]
ROWS = [{"soru": "Başkent neresi, peki?", "yanıt": "Ankara; evet"}, {"soru": "007", "yanıt": 'NA "iki\nsatır"'}]
JSON_LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
COMPRESS = {
    ".gz": gzip.compress,
    ".xz": lzma.compress,
    ".zst": lambda content: pyarrow.compress(content, "zstd", asbytes=True),
}


def table(separator=",", header=COLUMNS, rows=ROWS):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows([header, *(row.values() for row in rows)])
    return text.getvalue()


def read(path, content=None, **options):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return [row.values for row in read_rows(path, COLUMNS, **options)]


SAME_ROWS = {
    "comma.csv": table(),
    "semicolon.csv": table(";"),
    "pipe.csv": table("|"),
    "tab.csv": table("\t"),
    "tab.TSV": table("\t"),
    "excel.csv": "\ufeffsep=;\r\n" + table(";").replace("\n", "\r\n"),
    "title.csv": "Soru;\nHazırlayan: okul, 2024;\n;\n" + table(";") + ";\n\n",
    "capitals.csv": table(header=[" SORU", "YANIT:"]),
    "ascii.csv": table(header=["Soru", "Yanit"]),
    "fenced.csv": f"```csv\n{table()}```\n\n",
    "fenced.json": f"```json\n{json.dumps(ROWS, indent=2)}\n```",
    "fenced.jsonl": f"```\n{JSON_LINES}\n```\n",
    "lines.jsonl": "\ufeff\n" + JSON_LINES + "\n",
    "lines.json": JSON_LINES,
    "capitals.jsonl": JSON_LINES.replace("yanıt", "YANIT"),
    "array.json": json.dumps(ROWS),
    "array.jsonl": json.dumps(ROWS, indent=2),
    "wrapped-indented.json": json.dumps({"version": 1, "data": ROWS}, indent=1),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "indented.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_files_as_people_save_them(tmp_path, name):
    assert read(tmp_path / name, SAME_ROWS[name]) == ROWS


@given(
    st.lists(st.tuples(*[st.text('ağ ,;\t|"\n').map("x".__add__)] * 2), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, cells, separator):
    rows = [dict(zip(COLUMNS, pair, strict=True)) for pair in cells]
    assert read(tmp_path_factory.getbasetemp() / "any.csv", table(separator, rows=rows)) == rows


def test_one_column_keeps_its_commas_and_a_huge_cell(tmp_path):
    cells = ["bir, iki", "üç " * 100_000]
    assert read(tmp_path / "a.csv", "soru\n" + "\n".join(cells)) == [{"soru": cell} for cell in cells]


def test_a_fence_inside_a_cell_is_text(tmp_path):
    rows = [{"soru": "Kod?", "yanıt": "Şöyle:\n```\nx = 1\n```\nBitti."}]
    assert read(tmp_path / "a.csv", f"```csv\n{table(rows=rows)}```\n") == rows


def test_a_table_without_a_header_or_quoting(tmp_path):
    rows = read(tmp_path / "a.tsv", '"Gel" dedi\t1\n"açık kalan\t2\nson\t3\n', header=COLUMNS)
    assert [row["soru"] for row in rows] == ['"Gel" dedi', '"açık kalan', "son"]


@pytest.mark.parametrize(
    ("name", "content", "good", "bad"),
    [
        ("a.jsonl", '{"soru": \n\n{"soru": "a"}\n[1]\n{"soru": "b"}\n' + "[" * 100_000, [3, 5], [1, 4, 6]),
        ("a.csv", 'soru,yanıt\n"a\nb",c\nd,e,f\n"açık,g\nh,i\n', [2, 6], [4, 5]),
        ("a.json", '[\n{"soru": "a"},\n7,\n{"soru":\n"b"}]', [2, 4], [3]),
    ],
    ids=["jsonl", "csv", "json"],
)
def test_broken_rows_are_reported_by_line_and_swallow_no_others(tmp_path, name, content, good, bad):
    path, broken = tmp_path / name, []
    path.write_text(content, encoding="utf-8")
    assert [row.line for row in read_rows(path, COLUMNS, on_broken=broken.append)] == good
    assert [row.place for row in broken] == [f"{path}, line {line}" for line in bad]
    with pytest.raises(PapaganError, match=f"line {bad[0]}: "):
        read(path)


@pytest.mark.parametrize("suffix", COMPRESS)
def test_compressed_files_and_cut_off_ones(tmp_path, suffix):
    path, packed = tmp_path / f"a.jsonl{suffix}", COMPRESS[suffix](JSON_LINES.encode())
    assert read(path, packed + packed) == ROWS + ROWS
    with pytest.raises(PapaganError, match="cut off"):
        read(path, packed + packed[:-9])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "holds no rows"),
        ("a.csv", "soru,yanıt\n", "holds no rows"),
        ("a.csv", "ad;yaş\nAli;3\n", "no column named soru or yanıt.*'ad', 'yaş'"),
        ("a.csv", "soru,SORU\na,b\n", "two columns named soru"),
        ("a.csv", table().encode("cp1254"), "--encoding"),
        ("a.csv", table().encode("utf-16"), "--encoding"),
        ("a.json", json.dumps(ROWS, indent=1)[:-2], "cut off"),
        ("a.parquet", "PAR1 and no more", "not a Parquet file"),
        ("a.xlsx", "text", "damaged"),
        ("a.xls", "", "Save it as .xlsx"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(PapaganError, match=f"{name}.*{message}"):
        read(tmp_path / name, content)


def test_a_long_list_of_wanted_columns_is_cut_short(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"x,y\n1,2\n")
    with pytest.raises(PapaganError, match="named a or b or c or d or e or the like"):
        list(read_rows(tmp_path / "a.csv", "abcdefg"))


def test_encodings(tmp_path):
    assert read(tmp_path / "a.csv", table().encode("cp1254"), encoding="cp1254") == ROWS
    with pytest.raises(PapaganError, match="--encoding türkçe is not known"):
        read(tmp_path / "a.csv", encoding="türkçe")


def test_parquet(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "a.parquet", row_group_size=1)
    assert read(tmp_path / "a.parquet") == ROWS
    far = pyarrow.table({"soru": pyarrow.array([2**60], pyarrow.timestamp("us"))})
    pyarrow.parquet.write_table(far, tmp_path / "a.parquet")
    with pytest.raises(PapaganError, match="a date or a text that cannot be read"):
        read(tmp_path / "a.parquet")


def edited_workbook(old, new):
    book, saved, edited = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    book.active.append(["soru"])
    book.active.append([7])
    book.save(saved)
    with zipfile.ZipFile(saved) as parts, zipfile.ZipFile(edited, "w") as copy:
        for name in parts.namelist():
            copy.writestr(name, parts.read(name).decode().replace(old, new))
    return edited.getvalue()


@pytest.mark.parametrize(
    ("old", "new"), [("<sheetView ", '<sheetView showZeroes="1" '), ("<v>7<", "<v>NaN<"), ('r="A2"', 'r="A2" s="9"')]
)
def test_a_workbook_that_openpyxl_chokes_on_is_named(tmp_path, old, new):
    with pytest.raises(PapaganError, match=r"a\.xlsx .* save it again"):
        read(tmp_path / "a.xlsx", edited_workbook(old, new))


def test_a_drop_down_list_draws_no_warning(tmp_path):
    validation = '<extLst><ext uri="{CCE6A557-97BC-4b89-ADB6-D9C93CAAB3DF}"/></extLst></worksheet>'
    with warnings.catch_warnings(action="error"):
        assert read(tmp_path / "a.xlsx", edited_workbook("</worksheet>", validation)) == [{"soru": "7"}]


def test_every_sheet_of_a_workbook_is_read_as_text(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notlar"])
    first, second, _ = book.create_sheet("bir"), book.create_sheet("iki"), book.create_sheet("boş")
    for row in [["Sınav"], [], [None, "Soru", "YANIT"], [None, 7, 0.1 + 0.2], [None, datetime.date(1923, 10, 29), 3.0]]:
        first.append(row)
    first["B4"].number_format = "000"
    second.append(COLUMNS[::-1])
    second.append(["NA", "=yok"])
    second["B2"].data_type = "s"
    book.save(tmp_path / "a.xlsx")
    broken = []
    rows = list(read_rows(tmp_path / "a.xlsx", COLUMNS, on_broken=broken.append))
    assert [(row.sheet, row.line, row.values["soru"], row.values["yanıt"]) for row in rows] == [
        ("bir", 4, "007", "0,3"),
        ("bir", 5, "1923-10-29", "3"),
        ("iki", 2, "=yok", "NA"),
    ]
    assert [row.sheet for row in broken] == ["Sheet"]


def test_a_data_set_is_filtered_and_stops_at_its_size(tmp_path):
    rows = [{"Soru": f"{number:010}", "dil": ["tur", "kor"][number % 2]} for number in range(100)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "train.parquet")
    dataset = HubDataset.parse(f"hf:{tmp_path},size=30B,dil=kor")
    assert HubDataset.parse(str(dataset)) == dataset
    assert [(row.line, int(row.values["soru"])) for row in read_rows(dataset, COLUMNS)] == [(2, 1), (4, 3), (6, 5)]
    for options, message in [
        ("splt=test", "splt is neither"),
        ("split=test", "Cannot read"),
        ("size=çok", "not a size"),
    ]:
        with pytest.raises(PapaganError, match=message):
            list(read_rows(HubDataset.parse(f"hf:{tmp_path},{options}")))


def test_sound_beside_a_data_sets_text_is_not_decoded(tmp_path):
    features = {"soru": {"dtype": "string", "_type": "Value"}, "ses": {"_type": "Audio"}}
    rows = pyarrow.table({"soru": ["Kim?"], "ses": [{"bytes": b"no sound", "path": "a.wav"}]})
    rows = rows.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(rows, tmp_path / "train.parquet")
    assert [row.values["soru"] for row in read_rows(HubDataset(str(tmp_path)), COLUMNS)] == ["Kim?"]


def test_the_readers_are_light():
    code = "import sys, papagan_training.common.readers; sys.exit(bool({'torch', 'pyarrow'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_endless_stray_quotes_are_refused(tmp_path):
    with pytest.raises(PapaganError, match="too many unbalanced quotes"):
        read(tmp_path / "a.csv", "soru,yanıt\na,b\n" + 'a","b\n' * 2000, on_broken=lambda row: None)
