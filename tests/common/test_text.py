import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from papagan_training.common.text import fold, stem, words


@pytest.mark.parametrize(
    ("text", "folded"),
    [
        ("IŞIK", "ışık"),
        ("İZMİR", "izmir"),
        (unicodedata.normalize("NFD", "İZMİR ÖĞRENCİ 한글"), "izmir öğrenci 한글"),
        ("İzmir".lower(), "izmir"),
        ("şık çöl", "şık çöl"),
        ("İzmir’İn", "izmir'in"),
    ],
)
def test_fold(text, folded):
    assert fold(text) == folded


@given(st.text("abcçdefgğhıijklmnoöprsştuüvyz '"))
def test_fold_undoes_turkish_capitals(text):
    assert fold(text.replace("i", "İ").upper()) == text


def test_a_suffix_stays_with_its_word():
    assert words("İzmir’de, 'tırnak' ve 1923'te; 한글은_") == ["İzmir'de", "tırnak", "ve", "1923'te", "한글은"]
    assert stem("İzmir'de") == "İzmir"
