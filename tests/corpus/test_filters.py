import random

import numpy as np
import pytest

from papagan_training.corpus import duplicates
from papagan_training.corpus.document import Doc, Words
from papagan_training.corpus.filters import AbuseFilter, LanguageFilter
from papagan_training.corpus.gopher import broken_rule
from papagan_training.corpus.language import load_language
from papagan_training.corpus.quality import Quality
from papagan_training.corpus.settings import CleanSettings
from tests.corpus.prose import prose

SETTINGS = CleanSettings(inputs=["unused"])
TR, KO = load_language("tr"), load_language("ko")


@pytest.mark.parametrize(
    "text",
    [
        "Bu gün hava çox gözəldir və biz dostlarımızla birlikdə dəniz kənarına gəzməyə gedəcəyik.",
        "Şu gün howa örän gowy we biz dostlarymyz bilen deňiz kenaryna gezelenje gideris.",
        "Bugun havo juda yaxshi va biz do'stlarimiz bilan dengiz bo'yiga sayr qilishga boramiz.",
        prose(0, 3) + " The rest of this page was never translated, and it goes on for a long time in English." * 12,
        prose(0, lang="ko"),
    ],
    ids=["az", "tk", "uz", "mostly-en", "ko"],
)
def test_neighbours_are_not_turkish(text):
    assert LanguageFilter(SETTINGS, TR).drop_reason(Doc(text)) is not None


def test_turkish_in_capitals_is_turkish():
    assert LanguageFilter(SETTINGS, TR).drop_reason(Doc(prose(1).replace("i", "İ").upper())) is None


SENTENCES = [prose(seed, 1) for seed in range(10)]
BREAKS = {
    None: prose(0),
    "too_few_words": "?! " * 30,
    "mean_word_length": " ".join(sentence.replace(" ", "") for sentence in SENTENCES),
    "symbols": prose(0).replace(" ", " #"),
    "bullets": "\n".join("• " + sentence for sentence in SENTENCES),
    "ellipses": "\n".join(prose(seed, 3) + ".." for seed in range(4)),
    "own_letters": " ".join(f"sıra {number * 7919}" for number in range(100, 140)),
    "repeated_lines": "\n".join(SENTENCES[:4] * 2),
    "top_ngram": " ".join(f"ucuz ayakkabı {word}" for word in prose(0).split()),
    "repeated_ngrams": " ".join(SENTENCES + SENTENCES[:5]),
}


@pytest.mark.parametrize("rule", BREAKS)
def test_gopher_rules(rule):
    assert broken_rule(Doc(BREAKS[rule].strip()), TR, 50) == rule


@pytest.mark.parametrize(
    "spam",
    [
        " ".join(f"{word} evden eve nakliyat için en uygun fiyatlar bizde." for word in prose(0, 8).split()),
        " ".join(f"Ürün {number} şimdi en uygun fiyatla kapınıza kadar geliyor." for number in range(60)),
        " ".join(["Sadece 99 lira, 3 al 2 öde, 24 saatte kapıda, 12 ay taksit."] * 20),
        prose(0, 20) + " Bu fırsatı kaçırmamak için mağazamıza bugün gelin." * 12,
        " ".join([prose(0, 60).replace("\n", " ")] * 2),
    ],
    ids=["template", "numbered", "prices", "after prose", "twice"],
)
def test_repetitive_spam_is_dropped(spam):
    assert broken_rule(Doc(spam), TR, 50) in ("top_ngram", "repeated_ngrams")


def test_quality_ranks_prose_over_junk():
    def score(text, language=TR):
        return Quality(language)(Doc(text))

    assert 0.9 < score(prose(0)) <= 1
    assert 0.9 < score(prose(0, lang="ko"), KO) <= 1
    menu = "\n".join(dict.fromkeys(word.strip(".") for word in prose(0, 40).split()))
    spam = " ".join(f"{sentence} Deneme bonusu için hemen tıkla." for sentence in SENTENCES)
    for junk in (menu, spam, prose(0).upper(), prose(0).encode("cp1254").decode("cp1252")):
        assert 0 < score(junk) < 0.5


@pytest.mark.parametrize(
    ("language", "text", "abusive"),
    [
        (TR, "Sen tam bir ŞEREFSİZSİN, bunu herkes biliyor.", True),
        (TR, "serefsizler yine ayni seyi yapmis", True),
        (TR, "Defol git aptal adam.", True),
        (TR, "Sık sık sıkıldı, Amina'yı eve götürdü; boks ve pikniği sever. Klasik biri.", False),
        (TR, prose(0, 60) + " Adam ona şerefsiz dedi.", False),
        (KO, "이런병신같은 소리를 하네", True),
        (KO, "병신년에 마이애미에서 청년들이 모인 것이 시발점이었다.", False),
    ],
    ids=range(7),
)
def test_abuse(language, text, abusive):
    assert bool(AbuseFilter(SETTINGS, language).drop_reason(Doc(text))) == abusive


def test_minhash_estimates_the_true_similarity():
    generator = random.Random(0)
    errors = []
    for edits in range(1, 100):
        words = [f"k{generator.randrange(10**6)}" for _ in range(600)]
        changed = set(generator.sample(range(len(words)), edits))
        texts = words, [f"y{at}" if at in changed else word for at, word in enumerate(words)]
        first, second = ({tuple(text[at : at + 5]) for at in range(len(text) - 4)} for text in texts)
        rows = [
            duplicates.signature(Words(" ".join(text)), "", 0)[: duplicates.BANDS].view(np.uint16) for text in texts
        ]
        errors.append((rows[0] == rows[1]).mean() - len(first & second) / len(first | second))
    # 128 independent values give a standard error of at most 0.044.
    assert abs(np.mean(errors)) < 0.015
    assert np.std(errors) < 0.05


def test_duplicates_are_found_when_the_keys_are_sorted_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(duplicates, "_SORTED_AT_ONCE", 7)
    monkeypatch.setattr(duplicates, "_CHUNK", 5)
    rows = np.array([duplicates.signature(Words(prose(number % 10)), "", number) for number in range(30)])
    duplicates.gather([(rows, 100)], tmp_path / "all")
    pairs = np.concatenate(list(duplicates.find_pairs(tmp_path / "all", duplicates.EXACT, 1)))
    assert sorted(pairs.tolist()) == [[100 + number, 100 + number % 10] for number in range(10, 30)]
