import json
import quopri
from pathlib import Path

import pytest

from papagan.errors import PapaganError
from papagan_training.common.readers import ROW_FORMATS, HubDataset, expand_inputs, read_documents
from papagan_training.common.readers.inputs import CLEAN_MANIFEST


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(name, content=""):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def names(*arguments, **options):
    return [str(source) for source in expand_inputs(arguments, **options)]


def test_files_folders_and_globs_in_order_and_once():
    for name in ["d/b.txt", "d/a.jsonl.gz", "d/e/[1].csv", "d/logo.png", "d/.gizli.txt", "d/~$a.xlsx", "d/out/x.txt"]:
        make(name)
    Path("d/e/loop").symlink_to("..")
    assert names("d/b.txt", "d", out=Path("d/out")) == ["d/b.txt", "d/a.jsonl.gz", "d/e/[1].csv"]
    assert names("d/*.txt", "d/*/x.txt", "d/e/[1].csv") == ["d/b.txt", "d/out/x.txt", "d/e/[1].csv"]
    assert names("d", formats=ROW_FORMATS) == ["d/a.jsonl.gz", "d/e/[1].csv"]
    assert expand_inputs(["hf:allenai/c4,config=tr,size=2GB"]) == [HubDataset("allenai/c4", "tr", size=2 * 10**9)]


def test_what_a_browser_saves_beside_a_page_is_left_out(caplog):
    pages = ["d/Haber [1].html", "d/Yazı.htm", "d/my_files/a.txt"]
    for name in [*pages, "d/Haber [1]_files/manifest.json", "d/Haber [1]_files/x/ad.html", "d/Yazı_dosyalar/f.txt"]:
        make(name)
    with caplog.at_level("INFO"):
        assert names("d") == names("d") == names("d/**") == pages
    assert caplog.text.count("d: passing over 3 files") == 1
    assert names("d/**/*.html") == pages[:1]
    assert names("d/Yazı_dosyalar") == ["d/Yazı_dosyalar/f.txt"]


def test_an_empty_note_or_page_is_an_empty_document():
    assert [document.text for document in read_documents([make("a.txt", "\n"), make("b.html")])] == ["", ""]


def test_a_clean_folder_means_its_kept_documents():
    for name in ["d/c/kept/1.jsonl.gz", "d/c/dropped/1.jsonl.gz", "d/c/report.html", "d/c/report.json"]:
        make(name)
    make(f"d/c/{CLEAN_MANIFEST}", '{"version": 1, "finished": true}')
    for argument in ["d", "d/c", "d/c/*", "d/**/*.gz", "d/**"]:
        assert names(argument) == ["d/c/kept/1.jsonl.gz"]
    assert names("d/c/dropped") == names("d/c/dropped/*") == ["d/c/dropped/1.jsonl.gz"]
    for manifest, message in [('{"version": 1}', "not finished"), ('{"version": 2}', "format 2, from a newer")]:
        make(f"d/c/{CLEAN_MANIFEST}", manifest)
        with pytest.raises(PapaganError, match=message):
            names("d")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("yok.txt", "does not exist"),
        ("a.tar.x", "Did you mean a.tar.xz"),
        ("allenai/c4", "write hf:allenai/c4"),
        ("*.csv", "holds no file"),
        ("a.tar.xz", "Unpack it"),
        ("out/a.txt", "never read as input"),
    ],
)
def test_unusable_arguments(argument, message):
    make("a.tar.xz")
    make("out/a.txt")
    with pytest.raises(PapaganError, match=message):
        names(argument, out=Path("out"))


def test_documents_from_rows():
    rows = [{"text": "bir \ud83d", "url": "u"}, {"Text": "iki", "source": "forum"}, {"text": None}, {"başka": "x"}]
    path = make("c4-tr.00001-of-01024.json", "\n".join(map(json.dumps, rows)))
    broken = []
    documents = list(read_documents([path], on_broken=broken.append))
    assert [(d.text, d.source, d.metadata, d.line) for d in documents] == [
        ("bir \ufffd", "c4-tr", {"url": "u"}, 1),
        ("iki", "forum", {}, 2),
    ]
    assert [row.line for row in broken] == [3, 4]
    assert [d.text for d in read_documents([path], text_field="baska", on_broken=broken.append)] == ["x"]
    with pytest.raises(PapaganError, match=r"holds no text.*among text, url.*--text-field"):
        list(read_documents([path], text_field="yazı", on_broken=broken.append))


def test_a_page_gives_its_main_text_in_its_declared_encoding():
    page = (
        '<meta charset="iso-8859-9"><nav><a href="/">Menü</a></nav><script>var a;</script>'
        "<article><p>Işığı <b>açtı</b> &amp; gitti.</p></article><footer>Alt bilgi</footer>"
    )
    [document] = read_documents([make("site/a.html", page.encode("cp1254"))])
    assert (document.text, document.source) == ("Işığı açtı & gitti.", "site")


@pytest.mark.parametrize(
    ("declared", "saved", "text"),
    [
        ("windows-1254", "utf-8", "Işığı açtı."),
        ("windows-1254", "utf-8-sig", "Işığı açtı."),
        ("unicode", "utf-8", "Işığı açtı."),
        ("euc-kr", "cp949", "똠방각하"),
    ],
)
def test_a_page_whose_declaration_is_loose_or_out_of_date(declared, saved, text):
    [document] = read_documents([make("a.html", f'<meta charset="{declared}"><p>{text}'.encode(saved))])
    assert document.text == text


def test_a_page_that_is_not_in_its_encoding_gets_advice_that_works():
    with pytest.raises(PapaganError, match="declares the encoding utf-8, but is not in it"):
        list(read_documents([make("a.html", '<meta charset="utf-8"><p>Işık'.encode("cp1254"))]))
    [document] = read_documents([make("a.html", "<p>Işık".encode("cp1254"))], encoding="cp1254")
    assert document.text == "Işık"


def test_a_page_saved_as_a_single_file():
    def part(text):
        page = quopri.encodestring(f'<meta charset="windows-1254"><p>{text}</p>'.encode("cp1254"))
        return b"\r\n--b\r\nContent-Type: text/html\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n" + page

    head = b'From: <Saved by Blink>\r\nContent-Type: multipart/related;\r\n\ttype="text/html";\r\n\tboundary="b"\r\n'
    text = " ".join(["Işığı açtı."] * 20)
    [document] = read_documents([make("a.mhtml", head + part(text) + part("Reklam") + b"\r\n--b--\r\n")])
    assert document.text == text
    with pytest.raises(PapaganError, match="not a web archive"):
        list(read_documents([make("a.mhtml", "düz yazı")]))


def test_a_long_text_file_comes_in_whole_paragraphs(monkeypatch):
    monkeypatch.setattr("papagan_training.common.readers.documents.TEXT_PIECE", 100)
    text = "".join(f"Paragraf {number}\nsürer.\n\n" for number in range(30))
    documents = list(read_documents([make("kitap.txt", text)]))
    assert len(documents) > 5
    assert "".join(document.text for document in documents) == text
    assert all(document.text.startswith(f"Paragraf {document.line // 3}\n") for document in documents)


@pytest.mark.parametrize("piece", ["<tr><td><font size=2>Bir söz.</td></tr>", "<div>Bir söz.", "<table><td>Bir söz."])
def test_a_long_or_deep_page_keeps_all_its_text(piece):
    """Quadratic in the depth, this would be refused or take many seconds."""
    page = "<table>" * piece.startswith("<tr") + piece * 10_000 + "<script>gizli()</script><nav>Menü</nav>"
    [document] = read_documents([make("a.html", page)])
    assert "".join(document.text.split()) == "Birsöz." * 10_000


def test_a_power_on_a_page_keeps_its_value():
    [document] = read_documents([make("a.html", "<p>10<sup>-6</sup> m<sup>3</sup> H<sub>2</sub>O 1<sup>st</sup>")])
    assert document.text == "10⁻⁶ m³ H₂O 1st"
