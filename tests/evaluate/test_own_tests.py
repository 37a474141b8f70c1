import json
import math

import numpy as np
import openpyxl
import pytest

import papagan
from papagan.errors import PapaganError
from papagan_training.evaluate.answers import squad_overlap, turkish_overlap
from papagan_training.evaluate.comparison import paired_test
from papagan_training.evaluate.own_tests import own_task
from papagan_training.evaluate.questions import Question, QuestionTask, ReadingTask
from tests import tiny
from tests.evaluate.test_command import run


def task_of(path, text):
    path.write_text(text, encoding="utf-8")
    return own_task(str(path), "utf-8", None)


@pytest.mark.parametrize("answer", ["B", "b", " b) ", "(B)", "B şıkkı", "B) Iğdır", "IĞDIR"])
@pytest.mark.parametrize("header", ["Soru;A;B;C;D;Cevap", "SORU;A şıkkı;B şıkkı;C şıkkı;D şıkkı;Doğru Cevap"])
def test_a_sheet_of_choices_as_people_write_it(tmp_path, header, answer):
    [item] = task_of(tmp_path / "a.csv", f"Deneme sınavı\n\n{header}\nHangi il?;Van;Iğdır;;Muş;{answer}\n").items
    assert (item.prompt, item.choices, item.answer, item.place) == ("Hangi il?", ("Van", "Iğdır", "Muş"), 1, "line 4")


def test_rows_that_cannot_be_scored_are_counted_and_never_guessed(tmp_path, caplog):
    rows = ["Kaç?;3;1;1", "Kaç?;üç;bir;1", "Kaç?;üç;bir;C", "Kaç?;üç;bir;", "Kaç?;üç;;A", "Kaç?;üç;bir;A) bir"]
    task = task_of(tmp_path / "a.csv", "\n".join(["Soru;A;B;Cevap", *rows]))
    assert ([item.answer for item in task.items], task.unusable) == ([1], 5)
    assert "line 3: the answer is neither one of the letters A, B" in caplog.text
    with pytest.raises(PapaganError, match=r"line 2: there is no answer column .* among soru, Sonuç"):
        task_of(tmp_path / "a.csv", "Soru;Sonuç\nKaç?;3")
    with pytest.raises(PapaganError, match=r"yok\.csv does not exist"):
        own_task(str(tmp_path / "yok.csv"), "utf-8", None)


def test_questions_come_from_columns_or_from_conversations(tmp_path):
    turns = [("system", "Kısa yaz."), ("user", "Kaç?"), ("assistant", "üç")]
    rows = [
        {"system": "Kısa yaz.", "Soru": "Kaç?", "Yanıt": "üç"},
        {"messages": [{"role": role, "content": content} for role, content in turns]},
        {"question": "Kaç?", "context": "Üç elma.", "answers": ["3", "üç"]},
    ]
    first, second, third = task_of(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows))).questions
    assert (first.text, first.accepted, first.earlier) == (second.text, second.accepted, second.earlier)
    assert (first.earlier[0].content, third.text, third.accepted) == ("Kısa yaz.", "Kaç?\n\nÜç elma.", ("3", "üç"))


@pytest.mark.parametrize(
    ("reply", "answer", "exact", "f1"),
    [
        ("ANKARA’DIR.", "Ankara", True, 1),
        ("ığdır", "IĞDIR'da", True, 1),
        ("kitabı", "Kitap", True, 1),
        ("Van Gölünde", "Van Gölü", True, 1),
        ("1.250 lira", "1250 liradır", True, 1),
        ("Başkent Ankara'dır", "Ankara", False, 2 / 3),
        ("ev ev evde", "ev", False, 1 / 2),
        ("Kemal Yaşar", "Yaşar Kemal", False, 1),
        ("altın", "altı", False, 0),
        ("sık", "şık", False, 0),
        ("49,90", "49,09", False, 0),
        ("5", "-5", False, 2 / 3),
        ("", "Van", False, 0),
    ],
)
def test_exact_match_and_f1_follow_turkish(reply, answer, exact, f1):
    assert turkish_overlap(reply, answer) == (exact, pytest.approx(f1))


@pytest.mark.parametrize(
    ("reply", "answer", "exact", "f1"),
    [
        (" İzmir'de, 3.5", "İzmirde 35", True, 1),
        ("The Beatles", "beatles", True, 1),
        ("Ankara'dır", "Ankara", False, 0),
        ("IŞIK", "ışık", False, 0),
        ("bir bir ev.", "bir ev", False, 0.8),
        ("", "ev", False, 0),
    ],
)
def test_xquads_published_scores_follow_english_rules(reply, answer, exact, f1):
    assert squad_overlap(reply, answer) == (exact, pytest.approx(f1))


def test_xquads_replies_are_the_first_line_of_transformers_greedy_text(model, short_model, reference):
    import torch

    prompt = "Bağlam: bir ev\n\nSoru: Ne?\n\nCevap:"
    ids = model.text_prompt(prompt)
    tokens = reference.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=8)[0].tolist()
    start = model.tokenizer.decode(tokens).removeprefix(prompt).partition("\n")[0].partition("\ufffd")[0]
    outcome = ReadingTask("xquad", [Question(prompt, ("ev",))]).run(model, lambda _: None)
    assert start and outcome.items[0]["reply"].startswith(start)
    assert list(outcome.metrics) == ["f1", "exact_match", "f1_turkish", "exact_match_turkish"]
    long = ReadingTask("xquad", [Question("bir " * 200 + prompt, ("ev",))]).run(short_model, lambda _: None)
    assert long.counts["items_cut"] == 1 and "lost their start" in long.notes[0]


def test_questions_are_asked_as_they_are_served(model, tiny_neox, tmp_path):
    reply = model.chat("Nedir?", temperature=0, max_tokens=64)
    questions = [
        Question("Nedir?", (answer,), place=f"line {n}")
        for n, answer in enumerate([reply[:30].rpartition(" ")[0], "anka"])
    ]
    outcome = QuestionTask("own", questions).run(model, lambda _: None)
    assert outcome.item_scores == [True, False]
    assert outcome.wrong == [{"place": "line 1", "question": "Nedir?", "expected": "anka", "given": reply}]

    task = task_of(tmp_path / "a.csv", "Soru;A;B;Cevap\nNedir?;ev;deniz ve dağ;A")
    prompt = model.chat_prompt("Nedir?")
    [served] = model.run([model.request(prompt + model.tokenizer.encode("ev"), max_tokens=0, score_from=len(prompt))])
    expected = sum(score.logprob for score in served.prompt_scores)
    assert task.run(model, lambda _: None).items[0]["logprobs"][0] == pytest.approx(expected, abs=1e-3)
    with papagan.load(tiny_neox, dtype="float32", device="cpu", threads=1) as base:
        expected = base.score(" ev", "Soru: Nedir?\nCevap:")
        assert task.run(base, lambda _: None).items[0]["logprobs"][0] == pytest.approx(expected, abs=1e-3)


def test_mcnemars_test_counts_only_the_items_on_which_two_models_differ():
    result = paired_test([1] * 50 + [0] * 9 + [1], [1] * 50 + [1] * 9 + [0])
    assert (result["test"], result["items_higher"], result["items_lower"]) == ("McNemar", 9, 1)
    assert result["p_value"] == pytest.approx(2 * (1 + math.comb(10, 1)) / 2**10)
    assert result["difference"] == pytest.approx(8 / 60)
    assert paired_test([1, 0], [1, 0])["p_value"] == 1


def test_equal_models_are_called_different_one_time_in_twenty():
    rng = np.random.default_rng(0)
    difficulty = rng.random(50)
    results = [paired_test(*(difficulty + rng.normal(0, 0.1, (2, 50)))) for _ in range(400)]
    assert np.mean([result["p_value"] < 0.05 for result in results]) == pytest.approx(0.05, abs=0.025)


def test_two_models_on_a_workbook(folder, tiny_neox, tmp_path):
    book, text = openpyxl.Workbook(), iter(tiny.sentences(200))
    book.active.append(["Soru", "A", "B", "C", "D", "Cevap"])
    for number in range(30):
        book.active.append([f"[bold]{number}. {next(text)}", *(next(text) for _ in range(4)), "ABCD"[number % 4]])
    sheet = tmp_path / "sınav, 1.xlsx"
    book.save(sheet)
    arguments = [folder, tiny_neox, "--task", sheet, "--out", tmp_path / "scores"]
    printed = run(*arguments, "--details")
    report = json.loads(run(*arguments, "--json"))
    first, second = ({row["place"] for row in result["wrong"]} for result in report["results"])
    assert report["results"][0]["metrics"]["accuracy"]["value"] == pytest.approx(1 - len(first) / 30)
    [comparison] = report["comparisons"]
    assert (comparison["items_higher"], comparison["items_lower"]) == (len(first - second), len(second - first))
    assert printed.count("sheet Sheet, row ") == printed.count("[bold]") == len(first) + len(second)
    assert f"McNemar test, p = {comparison['p_value']:.2g}" in printed
