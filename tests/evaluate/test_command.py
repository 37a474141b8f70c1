import json
import os
import re
import shutil

import pytest
import typer
from typer.testing import CliRunner

from papagan.errors import PapaganError
from papagan_training.evaluate.cli import evaluate
from tests import tiny


def run(*arguments):
    app = typer.Typer()
    app.command()(evaluate)
    arguments = [*map(str, arguments), "--device", "cpu", "--dtype", "float32", "--threads", "1"]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(" ".join(tiny.sentences(5)), encoding="utf-8")
    return tmp_path / "text.txt"


def test_two_models_side_by_side(folder, tiny_neox, data, text, tmp_path):
    tasks = ["--task", "xcopa,kobest-copa", "--task", "perplexity", "--shots", "0,5", "--text", text]
    table = run(folder, tiny_neox, *tasks, "--data", data, "--out", tmp_path / "scores")
    assert re.search(r"kobest-copa +macro_f1 +5 +8 +0\.\d{4} ± 0\.\d{4} +0\.\d{4} ± 0\.\d{4} +0\.7193", table)
    results = json.loads((tmp_path / "scores/results.json").read_bytes())["results"]
    assert [result["model"] for result in results] == [str(folder)] * 5 + [str(tiny_neox)] * 5
    items = list(map(json.loads, (tmp_path / "scores" / results[1]["items_file"]).read_bytes().splitlines()))
    assert results[1]["metrics"]["accuracy"]["value"] == sum(item["chosen"] == item["answer"] for item in items) / 8
    assert (tmp_path / "scores/plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_rerun_scores_only_what_has_changed(folder, text, tmp_path, caplog):
    copy = shutil.copytree(folder, tmp_path / "model")

    def reused(*options):
        caplog.clear()
        with caplog.at_level("INFO"):
            run(copy, "--task", "perplexity", "--data", text, "--out", tmp_path / "scores", *options)
        return "kept from an earlier run" in caplog.text

    assert [reused(), reused(), reused("--max-context", 32)] == [False, True, False]
    text.write_text("Başka bir metin.", encoding="utf-8")
    assert not reused()
    os.utime(copy / "model.safetensors", ns=(1, 1))
    assert not reused()
    assert len(list((tmp_path / "scores/scores").glob("*.jsonl"))) == 4


def test_a_gguf_scores_as_its_folder_does(folder, data, tmp_path):
    pytest.importorskip("llama_cpp")
    from papagan.formats.gguf.writer import write_gguf

    write_gguf(folder, tmp_path / "model.gguf", "F32")
    results = []
    for model, backend in (folder, "torch"), (tmp_path / "model.gguf", "llamacpp"):
        report = run(model, "--task", "exams,turblimp", "--data", data, "--backend", backend, "--json")
        results += json.loads(report)["results"]
    assert [result["engine"]["backend"] for result in results] == ["torch"] * 2 + ["llama.cpp"] * 2
    assert results[0]["notes"] == ["Unusable rows of the test data, passed over: 1."]
    assert [result["metrics"] for result in results[:2]] == [result["metrics"] for result in results[2:]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--task", "xcope"], "no task called 'xcope'. The tasks are: card"),
        (["--task", "perplexity"], "needs text"),
        (["--task", "card", "--shots", "5"], "--shots has no meaning for card"),
        (["--task", "card", "--shots", "five"], "--shots cannot be five"),
        (["--task", "card", "--limit", "0"], "--limit cannot be 0"),
        (["--task", "xcopa", "--data", "nowhere"], "--data nowhere does not exist"),
        (["missing-model", "--task", "card"], "no model at missing-model"),
    ],
)
def test_mistakes_are_named_before_any_work(folder, tmp_path, options, message):
    with pytest.raises(PapaganError, match=message):
        run(folder, *options, "--out", tmp_path / "scores")
    assert not (tmp_path / "scores").exists()


def test_someone_elses_folder_is_left_alone(folder, tmp_path):
    (tmp_path / "results.json").write_text('{"mine": 1}', encoding="utf-8")
    with pytest.raises(PapaganError, match="already exists"):
        run(folder, "--task", "card", "--out", tmp_path)
    assert (tmp_path / "results.json").read_text(encoding="utf-8") == '{"mine": 1}'


def test_a_run_stands_for_its_checkpoints_with_adapters_merged(folder, text, tmp_path):
    from papagan_training.train.settings import SftSettings
    from papagan_training.train.sft import sft

    rows = [json.dumps({"question": "Nedir?", "answer": answer}) for answer in tiny.sentences(8)]
    (tmp_path / "chat.jsonl").write_text("\n".join(rows), encoding="utf-8")
    settings = SftSettings(epochs=2, device="cpu", threads=1, checkpoints={"every": 1}, optimizer={"lr": 0.01})
    sft(str(folder), [tmp_path / "chat.jsonl"], tmp_path / "run", settings)
    models = [tmp_path / "run", tmp_path / "run/model"]
    report = run(*models, "--task", "perplexity", "--text", text, "--json", "--out", tmp_path / "scores")
    first, last, merged = results = json.loads(report)["results"]
    assert [result["step"] for result in results] == [1, 2, None]
    assert first["metrics"] != last["metrics"]
    assert last["metrics"]["perplexity"]["value"] == pytest.approx(merged["metrics"]["perplexity"]["value"], rel=1e-3)
