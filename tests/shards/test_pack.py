import json

import pytest
import typer
from typer.testing import CliRunner

from papagan.errors import PapaganError
from papagan_training.shards.cli import pack
from papagan_training.shards.reader import Shards
from tests import tiny


@pytest.fixture
def text(tmp_path):
    folder = tmp_path / "text"
    folder.mkdir()
    rows = [json.dumps({"text": sentence}) for sentence in tiny.sentences(100)]
    (folder / "news.jsonl").write_text("\n".join([*rows, "{broken", '{"text": " "}']), encoding="utf-8")
    (folder / "laws.csv").write_text("\r\n".join(["No;Metin", *(f"{n};Madde {n}" for n in range(50))]), "utf-8-sig")
    return folder


@pytest.fixture
def run(text, tiny_tokenizer):
    app = typer.Typer()
    app.command()(pack)

    def run(*options):
        arguments = [text, "--tokenizer", tiny_tokenizer, "--out", text / "shards", *options]
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout

    return run


def test_a_folder_is_packed_by_source_and_broken_rows_are_named(run, text, caplog):
    assert "laws" in run("--weight", "laws=0.5")
    sources = Shards(text / "shards").manifest.sources
    counted = {name: (s.train.documents + s.validation.documents, s.weight) for name, s in sources.items()}
    assert counted == {"laws": (50, 0.5), "news": (100, 1)}
    assert "news.jsonl, line 101" in caplog.text


def test_a_rerun_changes_weights_in_place_and_never_passes_off_stale_tokens(run, text):
    def written():
        return {path: path.stat().st_mtime_ns for path in (text / "shards").glob("*.bin")}

    with pytest.raises(PapaganError, match="weight for law, but the sources are: laws, news"):
        run("--weight", "law=2")
    before, fingerprint = written(), Shards(text / "shards").manifest.fingerprint
    assert json.loads(run("--weight", "laws=2", "--json"))["sources"]["laws"]["weight"] == 2
    assert Shards(text / "shards").manifest.fingerprint != fingerprint
    with pytest.raises(PapaganError, match="already exists"):
        run("--validation", "0.2")
    (text / "more.txt").write_text("Yeni bir metin.", encoding="utf-8")
    with pytest.raises(PapaganError, match="already exists"):
        run()
    assert before and written() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--weight", "laws"], "should read like"),
        (["--weight", "laws=-1"], "zero or more"),
        (["--weight", "laws=nan"], "zero or more"),
        (["--validation", "10"], "--validation cannot be 10"),
        (["--text-field", "gövde"], "gövde"),
    ],
)
def test_bad_options_are_named_and_leave_nothing(run, text, options, message):
    with pytest.raises(PapaganError, match=message):
        run(*options)
    assert sorted(path.name for path in text.iterdir()) == ["laws.csv", "news.jsonl"]
