"""The grammar of a reply, run by llguidance, and the parser that reads the reply."""

import json
import random

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llguidance import LLMatcher, grammar_from

from papagan.engine.constraint import Constraint
from papagan.engine.grammar import grammar_text, grammar_vocabulary
from papagan.errors import RequestError
from papagan.text.messages import Message, Tool, ToolCall
from papagan.text.parser import CallArguments, CallStart, Reasoning, Text
from papagan.text.turn import Turn
from tests.text.models import TEMPLATES, TOOLS

NAMES = [*TEMPLATES, "papagan"]
CHAT = [Message("user", "Hava?")]
CALLS = (ToolCall("hava", '{"il": "İz}\\"mir", "yarın": false}', "abcdefghi"), ToolCall("hava_saat", "{}", "jklmnopqr"))


@pytest.fixture(scope="module")
def matcher(assets):
    vocabularies = {name: grammar_vocabulary(each.tokenizer, each.end_ids) for name, each in assets.items()}

    def make(name, grammar):
        made = LLMatcher(vocabularies[name], grammar_text(Constraint("llguidance", grammar)), log_level=0)
        assert not made.is_error(), made.get_error()
        return made

    return make


def allowed(matcher):
    return np.flatnonzero(np.unpackbits(np.frombuffer(matcher.compute_bitmask(), np.uint8), bitorder="little")).tolist()


@pytest.fixture(scope="module")
def accepts(assets, matcher):
    def check(name, grammar, text):
        made = matcher(name, grammar)
        return made.consume_tokens(assets[name].tokenizer.encode(text)) and made.is_accepting()

    return check


def parse(turn, pieces):
    parser = turn.parser()
    deltas = [delta for piece in pieces for delta in parser.push(piece)] + parser.finish()
    reasoning, text = ("".join(d.text for d in deltas if isinstance(d, kind)) for kind in (Reasoning, Text))
    streamed = [
        ToolCall(d.name, "".join(a.text for a in deltas if isinstance(a, CallArguments) and a.index == d.index), d.id)
        for d in deltas
        if isinstance(d, CallStart)
    ]
    assert parser.cut or streamed == parser.calls
    return reasoning, text, [(call.name, call.arguments) for call in parser.calls], parser.cut


@pytest.mark.parametrize("name", NAMES)
def test_what_the_template_writes_is_allowed_token_by_token_and_read_back(assets, matcher, name):
    template, calls = assets[name].template.with_tools(), CALLS[: 1 if name == "headers" else 2]
    (example,) = template.examples([*CHAT, Message("assistant", "", tool_calls=calls)], TOOLS)
    for choice in ("auto", "required"):
        turn = Turn(template, CHAT, TOOLS, choice)
        made, answer = matcher(name, turn.grammar()), example.ids[len(turn.prompt) : -1]
        for token in answer:
            assert token in allowed(made)
            assert made.consume_token(token), made.get_error()
        assert made.is_accepting()
        text = template.tokenizer.decode(answer)
        expected = ("", "", [(call.name, call.arguments) for call in calls], False)
        assert parse(turn, text) == parse(turn, [text]) == expected


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("choice", ["auto", "required", ("function", "hava")])
def test_a_model_that_writes_at_random_still_makes_whole_valid_calls(assets, matcher, name, choice):
    template, tokenizer, rng = assets[name].template.with_tools(), assets[name].tokenizer, random.Random(0)
    turn = Turn(template, CHAT, TOOLS, choice)
    start = "a</think>" * (name == "opened") + template.dialect.calls.trigger
    for _ in range(5):
        made, ids = matcher(name, turn.grammar()), tokenizer.encode(start)
        assert made.consume_tokens(ids), made.get_error()
        while not made.is_stopped():
            ids.append(rng.choice(allowed(made)))
            assert made.consume_token(ids[-1]), made.get_error()
        _, text, calls, cut = parse(turn, tokenizer.decode(ids))
        assert calls and not text and not cut
        assert isinstance(choice, str) or [name for name, _ in calls] == ["hava"]
        for tool_name, arguments in calls:
            schema = next(tool.parameters for tool in TOOLS if tool.name == tool_name)
            jsonschema.validate(json.loads(arguments), {**schema, "additionalProperties": False})


def test_a_marker_that_is_a_control_token_may_be_written_as_one(assets, matcher):
    turn = Turn(assets["instructions"].template, CHAT, TOOLS, "required")
    assert assets["instructions"].tokenizer.control["[TOOL_CALLS]"] in allowed(matcher("instructions", turn.grammar()))


CALL = '<tool_call>\n{"name": "hava_saat", "arguments": {}}\n</tool_call>'


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("thinking", " Selam <tool \n", ("", " Selam <tool \n", [], False)),
        ("thinking", "<think>\nBir <tool_call> mı?\n</think>\n\nHayır.", ("Bir <tool_call> mı?", "Hayır.", [], False)),
        ("thinking", f"<think>a</think>Bakıyorum.\n{CALL}", ("a", "Bakıyorum.", [("hava_saat", "{}")], False)),
        ("thinking", "a <think>b</think>", ("", "a <think>b</think>", [], False)),
        ("opened", "Düşün\n</think>\n\nCevap", ("Düşün", "Cevap", [], False)),
        ("headers", 'Örnek: {"name": "Ali"}', ("", 'Örnek: {"name": "Ali"}', [], False)),
        ("headers", '{"nar": 1}', ("", '{"nar": 1}', [], False)),
    ],
)
@given(data=st.data())
def test_free_text_is_allowed_and_parsed_alike_however_it_is_cut(assets, accepts, name, text, expected, data):
    turn = Turn(assets[name].template, CHAT, TOOLS)
    cuts = sorted(data.draw(st.sets(st.integers(0, len(text)))))
    assert parse(turn, [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]) == expected
    assert cuts or accepts(name, turn.grammar(), text)


def test_a_broken_call_is_not_allowed_and_one_that_is_cut_off_is_not_returned(assets, accepts):
    turn = Turn(assets["thinking"].template, CHAT, TOOLS)
    for broken in (CALL.replace("hava_saat", "yok"), CALL.replace("{}", '{"a": 1}'), CALL[:-20], "<tool_call> a"):
        assert not accepts("thinking", turn.grammar(), broken)
    assert parse(turn, "a" + CALL[:20]) == parse(turn, "a" + CALL[:-15]) == ("", "a", [], True)
    assert parse(turn, "<think>Düşün </thi") == ("Düşün </thi", "", [], False)
    assert accepts("thinking", turn.grammar(), f"{CALL}\n{CALL}")
    single = Turn(assets["thinking"].template, CHAT, TOOLS, parallel_calls=False)
    assert not accepts("thinking", single.grammar(), f"{CALL}\n{CALL}")


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        (
            grammar_from("json", '{"properties": {"nar": {"const": 1}}, "required": ["nar"], "type": "object"}'),
            '{"nar": 1}',
        ),
        (grammar_from("choice", '["evet", "hayır"]'), "hayır"),
        (grammar_from("regex", "[0-9]+"), "12"),
    ],
)
def test_a_constraint_applies_after_the_reasoning_and_beside_calls(assets, accepts, answer, right):
    thinking = Turn(assets["thinking"].template, CHAT).grammar(answer)
    assert accepts("thinking", thinking, right) and accepts("thinking", thinking, f"<think>\nHm\n</think>\n\n{right}")
    assert not accepts("thinking", thinking, "<think>Hm</think>belki")
    opened = Turn(assets["opened"].template, CHAT).grammar(answer)
    assert accepts("opened", opened, f"Hm</think>{right}") and not accepts("opened", opened, right)
    assert Turn(assets["thinking"].template, CHAT, kwargs={"enable_thinking": False}).grammar(answer) == answer
    for name, call in (("thinking", CALL), ("headers", '{"name": "hava_saat", "parameters": {}}')):
        both = Turn(assets[name].template, CHAT, TOOLS).grammar(answer)
        assert accepts(name, both, call) and accepts(name, both, right) and not accepts(name, both, "belki")


def test_a_continued_answer_is_reasoning_only_if_its_reasoning_is_open(assets):
    for begun, expected in (("<think>Bir", ("iki", "üç")), ("Bir", ("", "iki</think>üç"))):
        turn = Turn(assets["thinking"].template, [*CHAT, Message("assistant", begun)], continue_final_message=True)
        assert parse(turn, "iki</think>üç")[:2] == expected


def test_tools_that_cannot_be_called_leave_plain_chat(assets):
    for name, choice in (("papagan", "auto"), ("thinking", "none")):
        turn = Turn(assets[name].template, CHAT, TOOLS, choice)
        assert (turn.prompt, turn.grammar()) == (assets[name].template.prompt(CHAT), None)
    assert Turn(assets["papagan"].template, CHAT, TOOLS, "required").calls_possible
    assert not Turn(assets["chatml"].template, CHAT, TOOLS, context=256).calls_possible
    assert Turn(assets["chatml"].template, CHAT, TOOLS, context=2048).calls_possible
    assert Turn(assets["thinking"].template, CHAT, TOOLS, context=256).calls_possible  # and the engine refuses it
    for tools, choice in (((), "required"), (TOOLS, ("function", "yok")), (TOOLS, "any")):
        with pytest.raises(RequestError, match="tool_choice"):
            Turn(assets["thinking"].template, CHAT, tools, choice)


def test_only_a_strict_tool_is_refused_for_a_keyword_that_cannot_be_enforced(assets):
    schema = {"type": "object", "properties": {"a": {"type": "string", "format": "renk"}}}
    for strict in (False, True):
        grammar = Turn(assets["chatml"].template, CHAT, [Tool("a", "", schema, strict)]).grammar()
        assert bool(LLMatcher.validate_grammar(grammar)) == strict


@pytest.mark.parametrize("name", NAMES)
def test_the_shared_prefix_has_the_system_text_and_nothing_that_a_user_wrote(assets, name):
    chat = [Message("system", "Kısa yaz. Peki."), Message("user", "PapaganQuestion 12345678")]
    turn = Turn(assets[name].template.with_tools(), chat, TOOLS)
    shared = assets[name].tokenizer.decode(turn.prompt[: turn.shared_prefix])
    assert "Kısa yaz." in shared and "Hava <durumu>" in shared and "Papagan" not in shared
