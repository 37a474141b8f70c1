import csv
import json
import lzma
import random
import shutil

import pytest

import papagan
from papagan.tokenizer.export import write_json_tokenizer
from tests import tiny

HEADERS = {
    "BoolQ": ["ID", "Text", "Question", "Answer"],
    "COPA": ["ID", "sentence", "question", "1", "2", "Answer"],
    "HellaSwag": ["context", "choice1", "choice2", "choice3", "choice4", "label"],
    "SentiNeg": ["ID", "Label_origin", "Text_origin", "Label", "Text"],
    "WiC": ["ID", "Target", "SENTENCE1", "Dictionary 1", "SENTENCE2", "ANSWER"],
}


@pytest.fixture(scope="session")
def folder(tmp_path_factory, tiny_tokenizer):
    """A random chat model that transformers loads too."""
    tokenizer = shutil.copytree(tiny_tokenizer, tmp_path_factory.mktemp("eval") / "tokenizer")
    write_json_tokenizer(tokenizer)
    return tiny.write_model(tokenizer.parent / "model", tokenizer, context=1024)


@pytest.fixture(scope="session")
def model(folder):
    with papagan.load(folder, dtype="float32", device="cpu", threads=1) as model:
        yield model


@pytest.fixture(scope="session")
def short_model(folder):
    with papagan.load(folder, dtype="float32", device="cpu", threads=1, max_context=64) as model:
        yield model


@pytest.fixture(scope="session")
def reference(folder):
    return pytest.importorskip("transformers").AutoModelForCausalLM.from_pretrained(folder, dtype="float32")


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Made-up items in the layouts of the benchmarks' authors, with their quirks."""
    root, rng, text = tmp_path_factory.mktemp("benchmarks"), random.Random(0), iter(tiny.sentences(3000, seed=5))

    def write(name):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        return (lzma.open if name.endswith(".xz") else open)(root / name, "wt", encoding="utf-8", newline="")

    def cell(task, column):
        options = {
            "Answer": ["1", "2"] if task == "COPA" else ["True", "TRUE", "False"],
            "ANSWER": ["True", "FALSE"],
            "question": ["원인", "결과", "결과 "],
            "label": "0123",
            "Label": "01",
            "Label_origin": "01",
        }
        return rng.choice(options.get(column) or [next(text), f'"{next(text)}" ', next(text)])

    for task, header in HEADERS.items():
        for split in ("train", "dev", "test"):
            with write(f"ko/kobest/{task}/{split}.tsv.xz") as file:
                csv.writer(file, delimiter="\t").writerows(
                    [header, *([cell(task, c) for c in header] for _ in range(8))]
                )
    for split in ("test", "val"):
        with write(f"tr-eval/xcopa/{split}.tr.jsonl") as file:
            for _ in range(8):
                row = {"premise": next(text), "choice1": f"Işık {next(text)}", "choice2": f"İki {next(text)}"}
                print(
                    json.dumps(row | {"question": rng.choice(["cause", "effect"]), "label": rng.randrange(2)}),
                    file=file,
                )
    for name in ("binding", "subject_verb_agreement"):
        with write(f"tr-eval/turblimp/augmented_{name}.csv") as file:
            pairs = [[f"{start} {next(text)}", f"{start} {next(text)}"] for start in tiny.sentences(7)]
            csv.writer(file, delimiter=";").writerows([["good_sentence", "bad_sentence"], ["Aynı.", "Aynı."], *pairs])
    for split in ("test", "train"):
        with write(f"tr-eval/exams/{split}.tr.jsonl.xz") as file:
            for key in "ABCDE@":
                choices = [{"text": next(text), "label": label} for label in "ABCDE"[: 4 + (key == "E")]]
                info = {"subject": "Biology" if key < "C" else "History", "language": "Turkish"}
                row = {"question": {"stem": next(text), "choices": choices}, "answerKey": key, "info": info}
                print(json.dumps(row), file=file)
    with write("tr-eval/xquad.tr.json.xz") as file:
        questions = [{"question": next(text), "answers": [{"text": "ev", "answer_start": 0}]} for _ in range(2)]
        articles = [{"paragraphs": [{"context": next(text), "qas": questions} for _ in range(2)]} for _ in range(2)]
        json.dump({"data": articles, "version": "1.1"}, file, indent=2)
    for language in ("tur_Latn", "azj_Latn"):
        with write(f"tr-eval/belebele/{language}.jsonl") as file:
            for _ in range(8):
                row = {name: next(text) for name in ("flores_passage", "question", *(f"mc_answer{n}" for n in "1234"))}
                print(json.dumps(row | {"correct_answer_num": rng.choice("1234")}), file=file)
    for name in ("test/TurkishMMLU_{}", "dev/TurkishMMLU_{}"):
        for subject in ("Biology", "Religion and Ethics"):
            with write(f"tr-eval/TurkishMMLU/{name.format(subject)}.json") as file:
                rows = [{"question": f"{next(text)} ", "choices": [next(text) for _ in range(5)]} for _ in range(4)]
                json.dump([row | {"answer": rng.choice("ABCDE")} for row in rows], file, indent=4)
    return root
