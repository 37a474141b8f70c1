"""Logits processors and stop strings."""

import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

from papagan.engine.backend import Pick
from papagan.engine.processors import Dry, PresenceAndFrequency, Repetition
from papagan.engine.stopping import StopFilter
from papagan.sampling import Sampling
from tests.engine.reference_sampler import processed

LOGITS = 3 * torch.randn(1, 700, generator=torch.Generator().manual_seed(0))


def after(processor, output, logits):
    """The logits as the sampler sees them, after a draft that was taken back."""
    for token in [*output, 1, 0]:
        processor.push(token)
    processor.pop(0)
    processor.pop(1)
    pick = Pick(0)
    processor.apply(pick)
    return torch.from_numpy(processed(logits.numpy(), pick))


def test_penalties_follow_their_definitions():
    expected = hf.RepetitionPenaltyLogitsProcessor(1.3)(torch.tensor([[0, 1, 2, 3, 3]]), LOGITS.clone())[0]
    torch.testing.assert_close(after(Repetition(1.3, [0, 1], 9), [2, 3, 3], LOGITS[0]), expected)
    assert after(PresenceAndFrequency(0.5, 0.25, 9), [1, 1, 2], torch.zeros(4)).tolist() == [0, -1, -0.75, 0]


def dry(prompt, output):
    rule = Dry(Sampling(dry_multiplier=1, dry_base=2), prompt.encode(), [bytes([n]) for n in range(128)])
    return {chr(n): -value for n, value in enumerate(after(rule, output.encode(), torch.zeros(128)).tolist()) if value}


def test_dry_grows_with_the_repeat_and_stops_at_a_breaker():
    assert dry("", "abcde a") == {}
    assert dry("", "abcde ab") == {"c": 1}
    assert dry("", "abcde-bcdx abcd") == {"e": 4, "x": 2}
    assert dry("", "ab\ncd ab\nc") == {}


def test_dry_lets_a_name_be_copied_again_but_not_a_loop():
    assert dry("Who is Sabahattin?", "He is Sabahattin, yes, Sabahat") == {}
    assert dry("abc", "abc" * 10) != {}


def passed(stops, text):
    stops.push(text)
    return stops.take(last=stops.matched is not None)


@given(st.lists(st.text("ab\n", max_size=3), max_size=8), st.lists(st.text("ab\n", min_size=1, max_size=4), max_size=3))
def test_a_stop_string_ends_the_text_however_it_is_cut(chunks, stops):
    whole, streamed = "".join(chunks), StopFilter(stops)
    matches = [(n, n - len(stop)) for n in range(len(whole) + 1) for stop in stops if whole[:n].endswith(stop)]
    assert "".join(passed(streamed, chunk) for chunk in chunks) + streamed.take(last=True) == (
        whole[: min(matches)[1]] if matches else whole
    )


def test_only_a_possible_stop_is_held_back():
    streamed = StopFilter(["\nSoru:"])
    assert [passed(streamed, piece) for piece in ("a\n", "So", "n", "\nSo", "ru", ":")] == [
        "a",
        "",
        "\nSon",
        "",
        "",
        "",
    ]


@pytest.mark.parametrize(
    ("stops", "parts", "text", "matched"),
    [
        (["<|a|>"], ["x", ("<|a|>",), "y"], "x", "<|a|>"),
        (["\n<|a|>user"], ["x\n", ("<|a|>",), "us", "er"], "x", "\n<|a|>user"),
        (["<|a|>user"], ["x", ("<|a|>",), "us", "b", ("<|a|>",)], "xusb", None),
        (["a", "<"], ["x", ("<|a|>",), "y"], "xy", None),
        (["xy"], ["x", ("<|a|>",), "y"], "", "xy"),
    ],
)
def test_a_stop_string_sees_a_control_token_that_it_spells(stops, parts, text, matched):
    streamed, got = StopFilter(stops), ""
    for part in parts:
        if streamed.matched is None:
            streamed.push(part) if isinstance(part, str) else streamed.push_control(*part)
            got += streamed.take(last=streamed.matched is not None)
    assert (got + streamed.take(last=True), streamed.matched) == (text, matched)


def test_dry_adds_to_the_other_penalties():
    pick = Pick(0)
    for processor in (PresenceAndFrequency(1, 0, 9), Dry(Sampling(dry_multiplier=2), [], [b"a"] * 4)):
        for token in (1, 2, 3, 1, 2):
            processor.push(token)
        processor.apply(pick)
    assert processed(torch.zeros(4).numpy(), pick).tolist() == [0, -1, -1, -3]
