import gzip
import inspect
import json
import re
import shutil
import signal
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from papagan.cli import build_app
from papagan.errors import PapaganError
from papagan_training.common.readers import expand_inputs, read_documents
from papagan_training.corpus import cli, language
from papagan_training.corpus.settings import CleanSettings
from tests.corpus.prose import clean, contents, prose, rows_of, write_rows

PRIVATE = "0532 123 45 67, 10000000146, TR33 0006 1005 1978 6457 8413 26, gizli@ornek.com"
ENGLISH = "This page was never translated, so it only tells the reader in English whom to call about the problem."
QUESTION = "Aşağıdaki ırmaklardan hangisi Karadeniz'e dökülen en uzun akarsu olarak bilinir?"


def command(*arguments):
    arguments = ["clean", *map(str, arguments)]
    return CliRunner().invoke(build_app(arguments), arguments, catch_exceptions=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One of everything, through the command line."""
    folder = tmp_path_factory.mktemp("clean")
    rows = {
        "good": prose(1),
        "private": f"{prose(2)} Bilgi: {PRIVATE}.",
        "accents": prose(1).translate(str.maketrans("şıçöüğ", "sicoug")),
        "repair/empty": "<p> </p>",
        "repair/too_short": "Ara: 05321234567 <kötü onx>&lt;x-y&gt;",
        "language/other_language": f"{ENGLISH} {PRIVATE}",
        "gopher/repeated_lines": "\n".join([prose(3, 1)] * 9),
        "quality/low_score": prose(4).replace("i", "İ").upper(),
        "abuse/abusive_terms": prose(5, 3) + " Hepiniz şerefsizsiniz.",
        "duplicates/exact": prose(1).replace("Dün", "DÜN").replace("ilk", "İLK").replace(" ", "  ") + "!",
        "duplicates/near": prose(1).replace(" ", " gerçekten ", 1),
        "evaluation/test_overlap": f"{prose(6)} {QUESTION.replace('ırmak', 'Irmak')}",
    }
    source = write_rows(
        folder / "web.jsonl",
        [{"text": text, "case": case, "yazar": {"gizli@ornek.com": PRIVATE}} for case, text in rows.items()],
    )
    with source.open("a", encoding="utf-8") as file:
        file.write(f'{{"text": "{PRIVATE}\n')
    (folder / "gizli@ornek.com.csv").write_text(f"Metin;No\n{prose(7, 4)};007\n", encoding="utf-8-sig")
    tests = write_rows(
        folder / "sınav.jsonl", [{"soru": "Bu soru hiçbir yerde geçmiyor ki."}, {"soru": QUESTION}, {"soru": "Ne?"}]
    )
    fields = ["--keep-field", "CASE", "--keep-field", "yazar"]
    result = command(source, folder / "*.csv", "--out", folder / "out", "--decontaminate", tests, "--json", *fields)
    assert result.exit_code == 0
    return folder / "out", json.loads(result.stdout)


def test_each_stage_gives_its_reason(run):
    out, _ = run
    kept, dropped = rows_of(out / "kept"), rows_of(out / "dropped")
    assert [row["metadata"].get("case") for row in kept] == ["good", "private", "accents", None]
    assert kept[1]["text"].endswith("Bilgi: <|tel|>, <|rrn|>, <|acc|>, <|email|>.")
    assert all(0.5 <= row["quality"] <= 1 for row in kept)
    assert len(dropped) == 10
    for row in dropped:
        assert f"{row['stage']}/{row['rule']}" == row.get("metadata", {"case": "read/broken_row"})["case"]
    assert [row["duplicate_of"] for row in dropped if "duplicate_of" in row] == [kept[0]["id"]] * 2


def assert_masked(out):
    for name, content in contents(out).items():
        text = (gzip.decompress(content) if name.endswith(".gz") else content).decode()
        assert not re.search(r"123 ?45 ?67|10000000146|6457 8413|gizli", text), name


def test_no_identifier_reaches_any_output(run):
    assert_masked(run[0])


def test_no_identifier_comes_in_by_a_side_door(tmp_path):
    rows = [
        {"text": f"{prose(1)} Yazın: gizli&#64;ornek.com, <b>0532</b> 123 45 67"},
        {"text": f"{prose(2)} TR33 0006 1005", "konu": 1},
        {"text": "1978 6457 8413 26 hesabına.", "konu": 1},
        {"gizli@ornek.com": "a broken row's reason lists its fields"},
        {"text": f"{prose(3)} {QUESTION}"},
    ]
    source = write_rows(tmp_path / "gizli@ornek.com.jsonl", rows)
    tests = write_rows(tmp_path / "t.jsonl", [f"gizli@ornek.com {QUESTION}"])
    report = clean(source, tmp_path / "out", group_by="konu", decontaminate=[str(tests)])
    assert (report["kept"]["documents"], len(report["evaluation"]["hit"]), report["input"]["broken"]) == (2, 1, 1)
    assert_masked(tmp_path / "out")


def test_only_harmless_or_wanted_fields_are_carried_over(tmp_path):
    private = {"Ad Soyad": "Ayşe Kaya", "Adres": "Gül Sokak 3", "Şifre": "kedicik"}
    row = {**private, "URL": "a.tr/1", "Şube": "Van", "meta": {"Başlık": "Duyuru", **private}}
    source = write_rows(tmp_path / "a.jsonl", [{"text": text, **row} for text in (prose(1), "kısa")])
    result = command(source, "--out", tmp_path / "out", "--keep-field", "şube")
    assert "Fields left out, as they may be personal: Ad Soyad, Adres, Şifre." in result.stdout
    for part in ("kept", "dropped"):
        [row] = rows_of(tmp_path / "out" / part)
        assert row["metadata"] == {"URL": "a.tr/1", "Şube": "Van", "meta": {"Başlık": "Duyuru"}}


def test_a_corpus_of_the_first_release_is_read_and_can_be_replaced(tmp_path):
    corpus = shutil.copytree(Path(__file__).parents[1] / "released/corpus", tmp_path / "corpus")
    documents = list(read_documents(expand_inputs([corpus])))
    assert [document.text for document in documents] == [prose(1), f"{prose(2)} Tel: <|tel|>"]
    assert [(document.source, document.metadata["metadata"]) for document in documents] == [("web", {"url": "u"})] * 2
    assert clean(corpus, tmp_path / "again")["kept"]["documents"] == 2
    clean(write_rows(tmp_path / "a.jsonl", [prose(3)]), corpus)
    assert [document.text for document in read_documents(expand_inputs([corpus]))] == [prose(3)]


def test_the_figures_add_up(run):
    out, report = run
    assert report == json.loads((out / "report.json").read_bytes())
    assert [report["input"][key] for key in ("rows", "broken", "documents")] == [14, 1, 13]
    assert [step["left"] for step in report["funnel"]] == [11, 10, 9, 8, 7, 5, 4]
    assert report["kept"]["characters"] == sum(len(row["text"]) for row in rows_of(out / "kept"))
    assert report["masks"]["tel"] == {"all": 3, "kept": 1}
    shares = {name: round(12 * share) for name, share in report["sources"]["web"]["shares"].items()}
    assert shares == {"usable": 3, "too_short": 2, "abusive": 1, "evaluation": 1, "other": 5}
    assert [(row["file"], row["line"]) for row in report["broken_rows"]] == [(str(out.parent / "web.jsonl"), 13)]
    assert [(hit["line"], hit["text"]) for hit in report["evaluation"]["hit"]] == [(2, QUESTION)]
    assert report["evaluation"]["too_short_to_search"] == 1


def test_the_page_stands_alone_and_shows_text_as_text(run):
    page = (run[0] / "report.html").read_text(encoding="utf-8")
    assert "&lt;kötü onx&gt;&lt;x-y&gt;" in page
    assert not re.search(r"<script|<link|src=|href=|url\(", page)
    assert all(outcome.replace("/", ": ") in page for outcome in run[1]["samples"])


def test_other_commands_read_only_what_was_kept(run):
    assert [document.source for document in read_documents(expand_inputs([run[0]]))][:3] == ["web"] * 3


def test_korean(tmp_path):
    rows = [prose(1, lang="ko") + " 계좌는 110-123-456789입니다.\n<저작권자 ⓒ 신문, 무단 전재 금지>", prose(1)]
    clean(write_rows(tmp_path / "a.jsonl", rows), tmp_path / "out", lang="ko")
    assert [row["text"] for row in rows_of(tmp_path / "out/kept")] == [prose(1, lang="ko") + " 계좌는 <|acc|>입니다."]


def test_a_third_language_is_one_file(tmp_path):
    settings = (language.FOLDER / "languages/tr.yaml").read_text(encoding="utf-8").replace("code: tr", "code: en")
    (tmp_path / "en.yaml").write_text(settings, encoding="utf-8")
    clean(write_rows(tmp_path / "a.jsonl", [prose(1), ENGLISH]), tmp_path / "out", lang=str(tmp_path / "en.yaml"))
    assert [row["text"] for row in rows_of(tmp_path / "out/kept")] == [ENGLISH]


def language_file(folder, **changes):
    settings = yaml.safe_load((language.FOLDER / "languages/tr.yaml").read_text(encoding="utf-8"))
    (folder / "own.yaml").write_text(yaml.safe_dump(settings | changes), encoding="utf-8")
    return str(folder / "own.yaml")


@pytest.mark.parametrize("terms", ["zırt, pırt", "zırt\npırt\n", "zırt; pırt", ["zırt", "PIRT"]])
def test_word_lists_as_people_write_them(tmp_path, terms):
    lang = language_file(tmp_path, code="TR", abuse={"strong": terms})
    clean(write_rows(tmp_path / "a.jsonl", [prose(1), f"{prose(2)} Pırt."]), tmp_path / "out", lang=lang)
    assert [row["text"] for row in rows_of(tmp_path / "out/kept")] == [prose(1)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"spam": "bedava, $$$"}, "spam.1 should hold a letter or a digit"),
        ({"letters": "z-a"}, "letters should be the inside of a character class"),
        ({"function_word_share": 0}, "function_word_share should be greater than 0"),
        ({"code": "tr."}, "setting code"),
        ({"boilerplate": []}, "Did you mean boilerplate_lines"),
    ],
)
def test_a_faulty_language_file_is_refused_by_its_cause(tmp_path, changes, message):
    with pytest.raises(PapaganError, match=message):
        language.load_language(language_file(tmp_path, **changes))


def test_books_are_split_at_paragraphs_by_their_sources_limits(tmp_path):
    book = prose(1, 80)
    rows = [{"text": book, "source": "kitap"}, prose(2, 80), {"text": "Bugün hava çok güzel.", "source": "ileti"}]
    source = write_rows(tmp_path / "a.jsonl", [*rows, "Yarın hava daha güzel."])
    command(source, "--out", tmp_path / "out", "--length", "kitap=:2000", "--length", "ileti=10")
    *parts, whole, short = rows_of(tmp_path / "out/kept")
    assert "\n\n".join(part["text"] for part in parts) == book
    assert all(800 < len(part["text"]) <= 2000 for part in parts)
    assert (whole["text"], short["source"]) == (prose(2, 80), "ileti")


def test_pieces_of_a_thread_are_joined_across_blocks_and_files(tmp_path, small_blocks):
    threads = {f"k{number}@ornek.com": [prose(100 * number + post, 1) for post in range(8)] for number in range(12)}
    posts = [{"Konu": name, "text": texts[at]} for at in range(8) for name, texts in threads.items()]
    (tmp_path / "in").mkdir()
    for name, rows in ("a", posts[:50]), ("b", [*posts[50:], {"text": "Yalnız."}, {"text": prose(50), "Konu": ""}]):
        write_rows(tmp_path / f"in/{name}.jsonl", [{**row, "source": "forum"} for row in rows])
    report = clean(tmp_path / "in", tmp_path / "out", group_by="konu", min_chars=100)
    kept = [row["text"] for row in rows_of(tmp_path / "out/kept")]
    assert sorted(kept) == sorted([*map("\n\n".join, threads.values()), prose(50)])
    assert report["input"]["rows"] - report["input"]["joined"] == report["input"]["documents"] == 14
    with pytest.raises(PapaganError, match="no row of the input has that field"):
        clean(tmp_path / "in", tmp_path / "other", group_by="başlık")


def test_short_test_items_count_only_as_a_whole(tmp_path):
    items = [
        {"premise": "Adam musluğu açtı.", "choice1": "Musluktan su aktı.", "label": 0},
        {"question": {"stem": QUESTION, "choices": [{"text": "Türkiye Büyük Millet Meclisi Başkanı"}]}},
        {
            "data": [
                {"paragraphs": [{"context": prose(90), "qas": [{"question": "Haritayı en son kim nerede gördü?"}]}]}
            ]
        },
    ]
    planted = {
        "Adam musluğu açtı, bu yüzden musluktan su aktı.": [0],
        "Adam musluğu açtı.": None,
        "Türkiye Büyük Millet Meclisi Başkanı konuştu.": None,
        "Haritayı en son kim nerede gördü?": [3],
        prose(90).split("\n")[2]: [2],
    }
    source = write_rows(tmp_path / "a.jsonl", [f"{prose(seed, 4)} {text}" for seed, text in enumerate(planted)])
    clean(source, tmp_path / "out", decontaminate=[str(write_rows(tmp_path / "t.jsonl", items))])
    rows = sorted(rows_of(tmp_path / "out/kept") + rows_of(tmp_path / "out/dropped"), key=lambda row: row["line"])
    assert [row.get("test_items") for row in rows] == list(planted.values())


def test_a_table_of_test_items_needs_no_header(tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/a.tsv").write_text(f"1\t{QUESTION}\n2\tHaritayı en son kim nerede gördü?\n", encoding="utf-8")
    source = write_rows(tmp_path / "a.jsonl", [f"{prose(1)} {QUESTION}"])
    found = clean(source, tmp_path / "out", decontaminate=[str(tmp_path / "tests")])["evaluation"]
    assert (found["items"], [hit["line"] for hit in found["hit"]]) == (2, [1])
    (tmp_path / "tests/empty.txt").touch()
    with pytest.raises(PapaganError, match=r"empty\.txt holds no test item"):
        clean(source, tmp_path / "out", decontaminate=[str(tmp_path / "tests")])


def test_a_hub_data_set_up_to_a_size(tmp_path):
    (tmp_path / "veri").mkdir()
    write_rows(tmp_path / "veri/train.jsonl", [{"text": prose(seed), "url": f"u{seed}"} for seed in range(50)])
    size = sum(len(prose(seed).encode()) for seed in range(5))
    clean(f"hf:{tmp_path / 'veri'},size={size}", tmp_path / "out")
    rows = rows_of(tmp_path / "out/kept")
    assert [(row["source"], row["metadata"]["url"]) for row in rows] == [("veri", f"u{seed}") for seed in range(5)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--lang", "fr"], "neither ko nor tr"),
        (["--skip", "masks"], "--skip cannot be masks. Input should be 'language'"),
        (["--length", "kitap"], "should read like"),
        (["--length", "kitap=500:600"], "of kitap .600. must be at least 4 times"),
        (["--text-field", "yazı"], "a.jsonl holds no text.*no field named yazı"),
        (["--encoding", "ascii7"], "not known"),
    ],
)
def test_mistakes_name_their_cause(tmp_path, options, message):
    with pytest.raises(PapaganError, match=message):
        command(write_rows(tmp_path / "a.jsonl", [prose(1)]), "--out", tmp_path / "out", *options)


def test_ctrl_c_says_how_to_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "papagan_training.corpus.repair.Repairer.__call__", lambda *_: signal.default_int_handler(2, None)
    )
    result = command(write_rows(tmp_path / "a.jsonl", [prose(1)]), "--out", tmp_path / "out")
    assert (result.exit_code, result.stderr) == (130, "Stopped. Run the same command to go on.\n")


def test_the_command_and_the_settings_have_the_same_defaults():
    defaults = CleanSettings(inputs=["unused"])
    for name, parameter in inspect.signature(cli.clean).parameters.items():
        if name in CleanSettings.model_fields and parameter.default not in (None, parameter.empty):
            assert parameter.default == getattr(defaults, name)


@pytest.mark.parametrize(
    ("lang", "name"),
    [("tr", "tr-text/news-ntrex"), ("tr", "tr-text/novel-kurk-mantolu-madonna"), ("ko", "ko/wikipedia")],
)
def test_real_prose_is_kept(shared_data, tmp_path, lang, name):
    texts = [
        document.text for document in read_documents([shared_data / f"{name}.jsonl.xz"]) if len(document.text) > 800
    ]
    report = clean(write_rows(tmp_path / "a.jsonl", texts[:60]), tmp_path / "out", lang=lang)
    assert report["kept"]["documents"] >= 0.9 * 60


def test_laws_are_kept_for_all_their_set_phrases(shared_data, tmp_path):
    laws = [each.text for each in read_documents([shared_data / "tr-text/laws.jsonl.xz"]) if len(each.text) > 2000]
    report = clean(write_rows(tmp_path / "a.jsonl", laws[::12]), tmp_path / "out")
    assert report["kept"]["documents"] >= 0.95 * report["input"]["documents"]
