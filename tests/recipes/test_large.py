"""The large recipes through every stage, turned down, on local files that have the hub data sets' columns."""

import json

import pytest

from papagan.formats.folder.config import read_config
from papagan_training.evaluate.benchmarks import PHENOMENA
from papagan_training.recipes.run import run_recipe
from papagan_training.recipes.settings import load_recipe
from tests.corpus.prose import prose, write_rows
from tests.recipes.common import SMALL, ran

KOBEST = {
    "boolq": {"paragraph": "눈이 온다.", "question": "겨울인가?"},
    "copa": {"premise": "비가 왔다.", "question": "결과", "alternative_1": "젖었다.", "alternative_2": "말랐다."},
    "hellaswag": {"context": "문을 연다."} | {f"ending_{n}": f"{n}번 간다." for n in range(1, 5)},
    "sentineg": {"sentence": "좋아요"},
    "wic": {"word": "배", "context_1": "배를 탄다.", "context_2": "배가 고프다."},
}


def hub_tables():
    aya = {"annotation_type": "original-annotations", "user_id": "0"}
    xcopa = {"premise": "Kar yağdı.", "choice1": "Yol kapandı.", "choice2": "Deniz ısındı.", "question": "effect"}
    return {
        ("allenai/c4", "tr"): [{"text": prose(n), "timestamp": "2020-01-01", "url": "u"} for n in range(10)],
        ("HuggingFaceFW/fineweb-2", "tur_Latn"): [
            {"text": prose(n), "id": str(n), "dump": "d", "url": "u", "language": "tur", "language_score": 0.99}
            for n in range(10, 20)
        ],
        ("wikimedia/wikipedia", "20231101.tr"): [
            {"id": str(n), "url": "u", "title": "Başlık", "text": prose(n)} for n in range(20, 30)
        ],
        ("CohereLabs/aya_dataset", None): [
            {"inputs": f"Soru {n}?", "targets": "Yanıt.", "language": language, "language_code": code} | aya
            for n in range(6)
            for language, code in (("Turkish", "tur"), ("English", "eng"))
        ],
        ("cambridgeltl/xcopa", "tr"): [xcopa | {"label": 0, "idx": 1, "changed": False}],
        **{
            ("juletxara/turblimp", name): [{"sentence_good": "Ben geldim.", "sentence_bad": "Ben geldin."}]
            for name in PHENOMENA
        },
        **{("skt/kobest_v1", name): [row | {"label": n % 2} for n in range(4)] for name, row in KOBEST.items()},
    }


@pytest.fixture
def hub(tmp_path, monkeypatch):
    files = {key: write_rows(tmp_path / f"{n}.jsonl", rows) for n, (key, rows) in enumerate(hub_tables().items())}

    def stream(dataset):
        yield from map(json.loads, files[dataset.name, dataset.config].read_text(encoding="utf-8").splitlines())

    monkeypatch.setattr("papagan_training.common.readers.hub._stream", stream)


def test_papagan(hub, tmp_path):
    pytest.importorskip("llama_cpp")
    out = tmp_path / "run"
    stages = run_recipe(load_recipe("papagan-1.3b", [*SMALL, "eval.limit=1", *turned_down_sizes()]), out)["stages"]
    assert stages["pack"]["result"]["sources"].keys() == {"c4", "fineweb-2", "wikipedia"}
    assert json.loads((out / "sft/run.json").read_text(encoding="utf-8"))["data"]["rows"] == 6
    assert json.loads((out / "sft/adapter/adapter_config.json").read_text(encoding="utf-8"))["r"] == 16
    assert [result["task"] for result in stages["eval"]["result"]["results"]] == ["card", "turblimp", "xcopa"]
    assert {path.name for path in out.glob("gguf/*.gguf")} == {"papagan-1.3b.F16.gguf", "papagan-1.3b.Q4_K_M.gguf"}
    assert "6.5 at step 500, 5.2 at step 5,000" in (out / "report.html").read_text(encoding="utf-8")
    assert "HuggingFaceFW/fineweb-2" in (out / "model/README.md").read_text(encoding="utf-8")


def turned_down_sizes():
    """Or the check of the disk would ask for room for the whole download."""
    text = [f"{name.partition(',size=')[0]},size=1MB" for name in load_recipe("papagan-1.3b").text]
    return [f"text={json.dumps(text)}"]


@pytest.mark.parametrize("size", ["1.3b", "3.8b", "5.8b"])
def test_polyglot(hub, tmp_path, size):
    pytest.importorskip("mecab_ko")
    corpus = write_rows(tmp_path / "corpus.jsonl", [prose(n, lang="ko") for n in range(30)])
    recipe = load_recipe(f"polyglot-ko-{size}", [*SMALL, "eval.shots=[0, 1]", "eval.limit=2"], {"text": [str(corpus)]})
    result = run_recipe(recipe, out := tmp_path / "run")
    assert ran(result) == [
        *("clean", "tokenizer", "pack", "pretrain", "eval"),
        *("samples", "export", "gguf", "card", "report"),
    ]
    config = read_config(out / "model")
    assert (config.family, config.rotary_fraction) == ("gpt_neox", 0.25 if size == "5.8b" else 0.5)
    assert len(result["stages"]["eval"]["result"]["results"]) == 10
    assert "0.720" in (out / "report.html").read_text(encoding="utf-8")  # the published score on COPA
