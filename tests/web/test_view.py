import re
import unicodedata

from papagan_web.view import WORDS, composed, parts
from tests.web.scripted import card

EN = WORDS["en"]


def test_both_languages_have_the_same_words():
    def shape(words):
        if isinstance(words, dict):
            return {key: shape(value) for key, value in words.items()}
        return set(re.findall(r"{\w*}", str(words))) - {"{message}"}  # the server's message is English

    assert shape(WORDS["tr"]) == shape(EN)


def test_no_name_or_text_becomes_an_element():
    text = "<img src=x onerror=x>{0}"
    model = card(text, parent=text, device=text)
    failure = parts.status(EN, "failed", {"error": text, "download": None})
    for html in (parts.about(EN, model), parts.pieces(EN, [(1, text, True)], 1, 1, 1), failure):
        assert "&lt;img" in html
        assert "<img" not in html


def test_only_the_demonstration_model_is_called_one():
    for demonstration in (True, False):
        model = card("m", demonstration=demonstration)
        for html in (parts.banner(EN, model), parts.about(EN, model)):
            assert ("no reliable knowledge" in html) == demonstration


def test_text_is_composed_and_a_long_run_of_marks_is_never_sorted_whole():
    text = "öğrenci 한글\nışığı " * 200
    assert composed(unicodedata.normalize("NFD", text)) == text
    marks = "\u0301\u0316" * 1000  # NFC would move every U+0316 to the front
    assert sorted(composed(marks)) == sorted(marks)
    assert "\u0316" * 100 not in composed(marks)
