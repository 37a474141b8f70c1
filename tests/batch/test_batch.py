"""`papagan batch`, as its command is typed. The model runs on a thread, to spare each run a process."""

import csv
import json

import openpyxl
import pytest
import typer
from openai.types import Completion, CreateEmbeddingResponse
from openai.types.chat import ChatCompletion
from typer.testing import CliRunner

import papagan
from papagan import api
from papagan.engine import embedding
from papagan.errors import PapaganError
from papagan_training.batch import cli
from papagan_training.batch.journal import Journal
from tests.encoders.tiny import write_embedder

QUESTIONS = ["bugün hava", "deniz {il} kitap", "Ankara, İzmir\nokul"]
GREEDY = ("--temperature", "0", "--max-tokens", "5")


@pytest.fixture(scope="module")
def model(tiny_model):
    with papagan.load(tiny_model) as loaded:
        yield loaded


@pytest.fixture
def batch(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    open_model = api.open_model
    monkeypatch.setattr(api, "open_model", lambda path, options, **_: open_model(path, options))
    app = typer.Typer()
    app.command()(cli.batch)

    def run(*arguments, model=tiny_model):
        result = CliRunner().invoke(app, [str(model), *arguments], catch_exceptions=False)
        return result.output

    return run


def write_table(path, rows, **dialect):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def line(custom_id, url="/v1/chat/completions", **body):
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": {"model": "any"} | body})


def test_openais_lines_are_answered_in_order_and_a_bad_one_fails_alone(batch, model, tmp_path):
    hello = [{"role": "user", "content": "Selam"}]
    lines = [
        line("long", messages=hello, temperature=0, max_completion_tokens=40, ignore_eos=True),
        '{"custom_id": "torn',
        line(
            "labels", messages=hello, n=2, logprobs=True, top_logprobs=2, structured_outputs={"choice": ["su", "çay"]}
        ),
        line(
            "json", messages=hello, response_format={"type": "json_schema", "json_schema": {"schema": {"const": [1]}}}
        ),
        line("text", "/v1/completions", prompt="bugün", logprobs=1, logit_bias={"300": 100}),
        line("long", messages=hello),
        line("big", messages=[{"role": "user", "content": "🦜" * 100}]),
        line("type", messages=hello, temperature="hot"),
        line("range", messages=hello, top_p=7),
        line("field", messages=hello, guided_regex="a"),
        line("role", messages=[{"role": "parrot", "content": 5}]),
        line("url", "/v1/embeddings", input="a"),
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(lines), "utf-8")
    assert "Answered 4 of 12 rows" in batch("in.jsonl", "--out", "out.jsonl")
    results = read_lines(tmp_path / "out.jsonl")
    assert [each["custom_id"] for each in results] == ["long", None] + [
        json.loads(text)["custom_id"] for text in lines[2:]
    ]
    assert [each["response"]["status_code"] for each in results] == [200, 400, 200, 200, 200] + [400] * 7
    bodies = [each["response"]["body"] for each in results]
    params = ["custom_id", "prompt", "temperature", "top_p", "guided_regex", "messages", "url"]
    assert [body["error"]["param"] for body in bodies[5:]] == params
    assert results[1]["error"]["message"].startswith("Line 2: ")
    long, labels, as_json = (ChatCompletion.model_validate(bodies[n]) for n in (0, 2, 3))
    assert long.choices[0].message.content == model.chat("Selam", temperature=0, max_tokens=40, ignore_eos=True)
    assert (long.usage.completion_tokens, as_json.choices[0].message.content) == (40, "[1]")
    assert [sum(choice.probabilities.values()) for choice in labels.choices] == pytest.approx([1, 1])
    assert len(labels.choices[0].logprobs.content[0].top_logprobs) == 2
    assert Completion.model_validate(bodies[4]).choices[0].text == model.tokenizer.decode([300] * 16)


def test_embeddings(batch, tmp_path):
    folder = write_embedder(tmp_path / "embedder")
    (tmp_path / "in.jsonl").write_text(line("a", "/v1/embeddings", input=["bugün hava", "deniz"]), "utf-8")
    batch("in.jsonl", "--out", "out.jsonl", model=folder)
    response = CreateEmbeddingResponse.model_validate(read_lines(tmp_path / "out.jsonl")[0]["response"]["body"])
    with papagan.load(folder) as encoder:
        assert response.data[1].embedding == pytest.approx(encoder.embed(["deniz"]).values[0].tolist(), abs=1e-2)


def test_lines_wait_for_an_encoder_whose_queue_is_full(batch, tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "MOST_WAITING_TOKENS", 1)
    lines = [line(str(n), "/v1/embeddings", input=["bugün hava " * 4] * 32) for n in range(12)]
    (tmp_path / "in.jsonl").write_text("\n".join(lines), "utf-8")
    batch("in.jsonl", "--out", "out.jsonl", model=write_embedder(tmp_path / "embedder"))
    assert [len(each["response"]["body"]["data"]) for each in read_lines(tmp_path / "out.jsonl")] == [32] * 12


def test_a_tables_cells_fill_the_prompt_and_stay_beside_the_answers(batch, model, tmp_path):
    rows = [
        ["Müşteri soruları"],
        ["SORU", "İl", "answer"],
        *([text, "Van", "007"] for text in QUESTIONS),
        ["", "", "x"],
    ]
    write_table(tmp_path / "in.csv", rows, delimiter=";")
    batch("in.csv", "--out", "out.csv", "--prompt", '{soru} ({{ il }}) {"a": 1}', *GREEDY)
    *answered, empty = read_table(tmp_path / "out.csv")
    expected = [model.chat(f'{text} (Van) {{"a": 1}}', temperature=0, max_tokens=5) for text in QUESTIONS]
    assert [row["answer_2"].removeprefix("'") for row in answered] == expected
    assert [(row["soru"], row["answer"], row["error"]) for row in answered] == [(text, "007", "") for text in QUESTIONS]
    assert "is empty" in empty["error"]


def test_answers_in_a_sheet_stay_text(batch, tmp_path):
    book = openpyxl.Workbook()
    for row in (["soru", "sayı"], ["@deniz", -5]):
        book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    for out in ("out.xlsx", "out.csv"):
        batch("in.xlsx", "--out", out, "--prompt", "{soru}", "--choice", "=1+1\x07")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active[2][:3]
    assert [(cell.value, cell.data_type) for cell in cells] == [("@deniz", "s"), ("-5", "s"), ("=1+1\ufffd", "s")]
    assert list(read_table(tmp_path / "out.csv")[0].values())[:3] == ["'@deniz", "-5", "'=1+1\x07"]


def test_a_stopped_run_goes_on_and_a_mended_row_is_answered_alone(batch, tmp_path, monkeypatch):
    rows = [["soru"], *([f"deniz {n % 5}"] for n in range(9)), ["🦜" * 100]]
    write_table(tmp_path / "in.csv", rows)
    command = ("in.csv", "--out", "out.csv", "--prompt", "{soru}", "--max-sequences", "1", *GREEDY)
    append = Journal.append

    def crash(journal, entry):
        if entry.get("result", {}).get("values") == {"soru": "deniz 4"}:
            journal._file.write(b'{"key": "half a li')
            raise KeyboardInterrupt
        return append(journal, entry)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append", crash)
        assert "Run the same command" in batch(*command)
    assert not (tmp_path / "out.csv").exists()
    with pytest.raises(PapaganError, match="begun with another seed"):
        batch(*command, "--seed", "1")
    assert "4 of them in an earlier run" in batch(*command)
    first = read_table(tmp_path / "out.csv")
    assert [row["soru"] for row in first] == [row[0] for row in rows[1:]]
    assert first[:4] == first[5:9] and "context length" in first[9]["error"]

    write_table(tmp_path / "in.csv", [*rows[:-1], ["kitap"]])
    assert "9 of them in an earlier run" in batch(*command)
    (tmp_path / "out.csv").write_text("edited by its owner", "utf-8")
    with pytest.raises(PapaganError, match="already exists"):
        batch(*command)
    (tmp_path / "out.csv").unlink()
    assert "earlier run" not in batch(*command)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "in.csv", "--prompt", "{soru}"], "never replaced"),
        (["--out", "other.csv", "--prompt", "{soru}"], "already exists"),
        (["--out", "out.csv"], "give a prompt"),
        (["--out", "out.csv", "--prompt", "soru"], "names no column"),
        (["--out", "out.csv", "--prompt", "{soru} {cevap}"], "columns of in.csv are: soru"),
        (["--out", "out.txt", "--prompt", "{soru}"], "ends in one of"),
        (["--out", "out.csv", "--prompt", "{soru}", "--dtype", "float16", "--quantize", "int8"], "Give one"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(batch, tmp_path, arguments, message):
    for name in ("in.csv", "other.csv"):
        write_table(tmp_path / name, [["soru"], ["deniz"]])
    with pytest.raises(PapaganError, match=message):
        batch("in.csv", *arguments)
    assert {path.name: read_table(path) for path in tmp_path.iterdir()} == {
        name: [{"soru": "deniz"}] for name in ("in.csv", "other.csv")
    }


@pytest.mark.parametrize("option", ["--prompt", "--system", "--choice", "--regex"])
def test_an_option_in_another_encoding_is_refused(batch, tmp_path, option):
    write_table(tmp_path / "in.csv", [["il", "şehir"], ["a", "b"]])
    options = {"--prompt": "{il}", option: "{il} {şehir}".encode("cp1254").decode(errors="surrogateescape")}
    with pytest.raises(PapaganError, match=f"{option} is not in the locale's encoding"):
        batch("in.csv", "--out", "out.csv", *(f"{name}={text}" for name, text in options.items()))
    assert not (tmp_path / "out.csv").exists()
