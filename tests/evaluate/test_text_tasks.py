import math
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import papagan
from papagan_training.common.text import words
from papagan_training.evaluate.answers import gives_answer
from papagan_training.evaluate.card import CardTask, load_passages, load_questions
from papagan_training.evaluate.generated import coherence, repetition
from papagan_training.evaluate.perplexity import PerplexityTask, windows
from papagan_training.evaluate.questions import Question
from tests import tiny


@given(st.integers(1, 300), st.integers(2, 40))
def test_windows_score_each_token_once_with_enough_before_it(length, context):
    spans = list(windows(length, context))
    assert [token for _, first, end in spans for token in range(first, end)] == list(range(1, length))
    assert all(end - begin <= context and first - begin >= min(first, context // 2) for begin, first, end in spans)


def test_perplexity_equals_transformers_on_short_and_long_documents(short_model, reference):
    texts = ["Bugün hava çok güzel 🦜", " ".join(tiny.sentences(20))]
    loss = tokens = 0
    for text in texts:
        ids = torch.tensor(short_model.text_prompt(text))
        for begin, first, end in windows(len(ids), 64):
            labels = ids[begin:end].clone()
            labels[: first - begin] = -100
            loss += reference(ids[None, begin:end], labels=labels[None]).loss.item() * (end - first)
        tokens += len(ids) - 1
    outcome = PerplexityTask(list(zip("ab", texts, strict=True))).run(short_model, lambda _: None)
    assert tokens > 150 and outcome.counts["tokens"] == tokens
    assert outcome.metrics["perplexity"].value == pytest.approx(math.exp(loss / tokens), rel=1e-4)
    assert outcome.metrics["bits_per_character"].value == pytest.approx(loss / math.log(2) / len("".join(texts)), 1e-4)
    assert outcome.groups["a"].value == pytest.approx(-short_model.score(texts[0]) / math.log(2) / 22, rel=1e-4)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Başkent ANKARA’DIR.", "Ankara"),
        ("ankaradır", "Ankara"),
        ("İSTANBUL", "İstanbul"),
        ("KIZILIRMAK", "Kızılırmak"),
        ("Kızılırmağı geçtik", "Kızılırmak"),
        ("Sinoptadır", "Sinop"),
        ("Büyük Okyanus'tur", "Büyük Okyanus"),
        ("Evliya Çelebi yazmıştır", "Evliya Çelebi"),
        ("Sümerlerdi", "Sümer"),
        ("kitabı", "kitap"),
        ("Mehmet Âkif", "Akif"),
        ("1923'te. Bir yıl sonra", "1923"),
        ("Cevap 1923. Bir yıl sonra", "1923"),
        ("yedidir", "yedi"),
        ("Van Gölünde", "Van Gölü"),
    ],
)
def test_right_answers_count_as_turkish_writes_them(reply, answer):
    assert gives_answer(reply, ["başka", answer])


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Vanilya", "Van"),
        ("altın", "altı"),
        ("karar", "kara"),
        ("sık", "şık"),
        ("KIR", "kir"),
        ("kitap", "kitaplar"),
        ("Ankara değildir", "Ankara"),
        ("19230", "1923"),
        ("8.000", "8"),
        ("8 bin", "8"),
        ("7,5", "7"),
        ("-7 derece", "7"),
        ("yirmi yedi", "yedi"),
        ("sekiz yüzdür", "sekiz"),
        ("Yaşar geldi, Kemal gitti", "Yaşar Kemal"),
        ("", "Van"),
    ],
)
def test_look_alikes_do_not_count(reply, answer):
    assert not gives_answer(reply, [answer])


def test_the_questions_are_many_balanced_and_not_answered_by_an_echo():
    questions = load_questions()
    categories = ("geography", "history", "science", "culture", "technology", "language")
    assert Counter(question.group for question in questions) == dict.fromkeys(categories, 36)
    assert tuple(question.group for question in questions[:6]) == categories
    for question in questions:
        assert not gives_answer(f"Soru: {question.text} Cevap: Bilmiyorum.", question.accepted), question
        assert all(gives_answer(f"Yanıt: {answer}.", question.accepted) for answer in question.accepted)
    assert {len(sentences) for sentences in load_passages()} == {5}


def test_repetition_is_the_share_of_repeated_four_grams():
    assert repetition("bir iki üç dört beş") == 0
    assert repetition("Işık yandı ve söndü. ışık yandı ve söndü") == pytest.approx(1 / 5)
    assert repetition("çok kısa") is None


def test_coherence_tells_prose_from_drift_loops_and_stock_text():
    openings, *rest = zip(*load_passages(), strict=True)

    def score(texts):
        return sum(coherence(openings, list(map(" ".join, texts)))) / len(openings)

    drifting = [[rest[n][(number + n + 1) % len(openings)] for n in range(4)] for number in range(len(openings))]
    assert score(zip(*rest, strict=True)) > 0.7
    assert score(drifting) == pytest.approx(0.5, abs=0.07)
    assert score([opening] * 20 for opening in openings) == 0.5
    assert score([load_passages()[0][1:]] * len(openings)) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("chat", [True, False])
def test_the_cards_measures_come_from_the_models_own_answers(request, model, tiny_neox, chat):
    if not chat:
        model = papagan.load(tiny_neox, dtype="float32", device="cpu", threads=1)
        request.addfinalizer(model.close)
    settings = {"temperature": 0, "max_tokens": 64}
    reply = model.chat("Nedir?", **settings) if chat else model.complete("Soru: Nedir?\nCevap:", **settings)
    said = max(words(reply), key=len).partition("'")[0]
    questions = [Question("Nedir?", (said,), "science"), Question("Nedir?", ("zümrüdüanka",), "history")]
    passages = [tiny.sentences(5, seed) for seed in range(2)]
    task = CardTask(questions, passages, PerplexityTask([("text", "bir ev")]), seed=1)
    outcome = task.run(model, lambda _: None)
    assert outcome.items[0]["reply"] == reply
    assert {name: metric.value for name, metric in outcome.groups.items()} == {"science": 1, "history": 0}
    written = [item for item in outcome.items if item["measure"] == "repetition"]
    scores = coherence(*([item[key] for item in written] for key in ("opening", "completion")))
    assert outcome.metrics["coherence"].value == pytest.approx(sum(scores) / 2)
    assert list(outcome.metrics) == [
        "accuracy",
        "repetition",
        "coherence",
        "sentence_order",
        "bits_per_character",
        "perplexity",
    ]
    order = next(item for item in outcome.items if item["measure"] == "sentence_order")
    true, *shuffled = (model.score(f" {text}", passages[0][0]) for text in order["choices"])
    assert order["choices"][0] == " ".join(passages[0][1:]) and len(shuffled) == 4
    assert order["sentence_order"] == sum(true > other for other in shuffled) / 4
    assert task.run(model, lambda _: None).metrics["repetition"] == outcome.metrics["repetition"]
