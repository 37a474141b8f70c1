"""What fine-tuning learns from a conversation."""

from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from papagan.formats.assets import read_assets, write_assets
from papagan.text.messages import Message, as_messages
from papagan.text.templates import ChatTemplate
from papagan.text.turn import Turn
from tests.text.models import TEMPLATES, TOOLS, WITH_CALL, spell

NAMES = [*TEMPLATES, "papagan"]


def stretches(examples):
    """For each learnt answer: the ids before it, its own, and its weight."""
    for example in examples:
        start = 0
        for weight, run in groupby(example.weights):
            end = start + len(list(run))
            if weight:
                yield example.ids[:start], example.ids[start:end], weight
            start = end


def read_back(turn, assets, ids):
    parser = turn.parser()
    deltas = parser.push(assets.tokenizer.decode(ids[:-1])) + parser.finish()
    texts = {kind: "".join(d.text for d in deltas if type(d).__name__ == kind) for kind in ("Reasoning", "Text")}
    return texts["Reasoning"], texts["Text"], [(call.name, call.arguments) for call in parser.calls]


@pytest.mark.parametrize("name", NAMES)
@given(
    turns=st.lists(st.tuples(st.sampled_from([0, 0.5, 1]), st.sampled_from(["", "Düşün <a>"])), min_size=1, max_size=3)
)
def test_each_weighted_answer_is_learnt_after_its_served_prompt_and_nothing_else_is(assets, name, turns):
    template, chat = assets[name].template, [Message("system", "Kısa yaz.")]
    for n, (weight, thought) in enumerate(turns):
        chat += [Message("user", f"Soru {n}"), Message("assistant", f"Cevap </s> {n}", thought, weight=weight)]
    examples = template.examples(chat)
    learnt = [n for n, message in enumerate(chat) if message.role == "assistant" and message.weight]
    thinks = name in ("thinking", "opened")
    for n, (prompt, answer, weight) in zip(learnt, stretches(examples), strict=True):
        turn = Turn(template, chat[:n])
        assert (prompt, weight) == (turn.prompt, chat[n].weight)
        assert [token in assets[name].end_ids for token in answer] == [False] * (len(answer) - 1) + [True]
        assert read_back(turn, assets[name], answer) == (chat[n].reasoning if thinks else "", chat[n].content, [])
    assert sum(each.lost_reasoning for each in examples) == sum(bool(chat[n].reasoning) and not thinks for n in learnt)
    if name in ("chatml", "papagan", "alternating"):
        assert len(examples) == bool(learnt)


@pytest.mark.parametrize("name", ["thinking", "opened"])
def test_reasoning_inside_the_text_is_learnt_though_history_cuts_it(assets, name):
    chat = [Message("user", "Soru"), Message("assistant", "<think>\nDüşün\n</think>\n\nCevap")]
    ((_, answer, _),) = stretches(assets[name].template.examples(chat))
    assert read_back(Turn(assets[name].template, chat[:1]), assets[name], answer) == ("Düşün", "Cevap", [])


@pytest.mark.parametrize("name", NAMES)
def test_calls_are_learnt_as_they_are_served_and_results_are_not(assets, name):
    template, chat = assets[name].template.with_tools(), [*as_messages(WITH_CALL), Message("assistant", "Açık.")]
    expected = [("", "", [("hava", '{"il": "Van", "yarın": true}')]), ("", "Açık.", [])]
    for n, wanted, (prompt, answer, _) in zip((1, 3), expected, stretches(template.examples(chat, TOOLS)), strict=True):
        turn = Turn(template, chat[:n], TOOLS)
        assert prompt == turn.prompt
        assert read_back(turn, assets[name], answer) == wanted


def test_a_base_models_chatml_ends_at_its_own_marker_here_and_for_other_programs(assets, tmp_path):
    base = assets["chatml"]
    end = base.tokenizer.control["<|im_end|>"]
    assert base.tokenizer.eos_id != end and end in base.end_ids
    write_assets(tmp_path, base.with_template(base.template))
    assert read_assets(tmp_path).generation["eos_token_id"] == [base.tokenizer.eos_id, end]


def test_where_no_token_ends_a_turn_the_answer_ends_with_eos(assets):
    tokenizer = assets["papagan"].tokenizer  # to which ChatML's markers are plain text
    chat = [Message("user", "Bir"), Message("assistant", "A"), Message("user", "İki"), Message("assistant", "B")]
    examples = ChatTemplate(TEMPLATES["chatml"], tokenizer).examples(chat)
    assert [spell(tokenizer, answer) for _, answer, _ in stretches(examples)] == ["A</s>", "B</s>"]


def test_a_limit_keeps_the_whole_answers_that_fit(assets):
    template = assets["chatml"].template
    chat = [Message("user", "Bir"), Message("assistant", "A"), Message("user", "İki"), Message("assistant", "B")]
    (first,) = template.examples(chat[:2])
    assert template.examples(chat, limit=len(first.ids) + 3) == [first]
    assert template.examples(chat, limit=len(first.ids) - 1) == []


@pytest.mark.parametrize("name", ["papagan", "thinking"])
def test_a_greeting_before_any_question_is_read_and_not_learnt(assets, name):
    chat = [Message("assistant", "Hoş geldin"), Message("user", "Bir"), Message("assistant", "A")]
    ((prompt, _, _),) = stretches(assets[name].template.examples(chat))
    assert prompt == assets[name].template.prompt(chat[:2])
