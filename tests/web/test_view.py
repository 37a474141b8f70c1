import math
import unicodedata
from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st

from papagan_web.client import Answer
from papagan_web.completion import Painter
from papagan_web.view import WORDS, composed, parts

EN = WORDS["en"]
BITS = [
    "<script>",
    "<img src=x onerror=x>",
    "![a](/b)",
    "[a]: /b\n",
    "[a]",
    "<ab:c>",
    '"',
    "```",
    "\n",
    "|",
    "-",
    "`",
    "ş",
]
awkward = st.lists(st.sampled_from(BITS), min_size=1, max_size=12).map("".join)


def tags(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


def test_both_languages_have_the_same_words():
    def shape(words):
        return (
            {key: shape(value) for key, value in words.items()} if isinstance(words, dict) else str(words).count("{}")
        )

    assert shape(WORDS["tr"]) == shape(EN)


@given(awkward)
def test_no_text_becomes_an_element_that_runs_or_fetches(text):
    html = parts.question(EN, text) + parts.reply(EN, Answer(text)) + parts.notice(text)
    html += parts.scored(EN, text, 0.5, [(text, True, 0.5)], False) + parts.pieces(EN, [(1, text, True)], 1, 1, 1)
    for tag, attributes in tags(html):
        assert tag not in ("script", "img", "a")
        assert not {"src", "href", "onerror"} & set(attributes)


def test_text_is_composed_and_a_long_run_of_marks_is_never_sorted_whole():
    text = "öğrenci 한글\nışığı " * 200
    assert composed(unicodedata.normalize("NFD", text)) == text
    marks = "\u0301\u0316" * 1000  # NFC would move every U+0316 to the front
    assert sorted(composed(marks)) == sorted(marks)
    assert "\u0316" * 100 not in composed(marks)


def test_the_bytes_of_a_character_are_one_token_with_their_joint_probability():
    painter = Painter(EN, "Ku")
    half = math.log(0.5)
    painter.add("<s>", None, None)
    painter.add("Ku", half, {"Ku": half})
    painter.add("bytes:\\xc5", half, {"bytes:\\xc5": half, "m": math.log(0.25)})
    painter.add("bytes:\\x9f", math.log(0.2), {})
    given, written = painter.html
    assert [(tags(html)[0][1]["class"], tags(html)[0][1]["data-text"]) for html in painter.html] == [
        ("token given", "Ku"),
        ("token", "ş"),
    ]
    assert "50.0%" in given
    assert "10.0%" in written
    assert [attributes.get("data-text") for tag, attributes in tags(written) if tag == "button"] == [None, "m"]
