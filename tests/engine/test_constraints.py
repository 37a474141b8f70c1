"""Even a random model follows a constraint, and a costly one harms only its own request."""

import json
import re
import threading
import uuid
from collections import defaultdict
from datetime import datetime
from typing import Annotated, Literal

import jsonschema
import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import papagan
from papagan.checkpoint.locate import MINI
from papagan.engine import masks
from papagan.engine.backend import StepCost
from papagan.engine.constraint import Constraint
from papagan.engine.request import Request, Result
from papagan.errors import RequestError
from papagan.sampling import Sampling
from papagan.tokenizer import load_tokenizer
from tests import tiny
from tests.engine.fake import FakeBackend, drain

SCHEMA = {
    "type": "object",
    "properties": {
        "şehir": {"enum": ["İzmir", "Ağrı 🦜"]},
        "ad": {"type": "string", "maxLength": 6},
        "sayılar": {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": 99}, "maxItems": 3},
    },
    "required": ["şehir", "ad", "sayılar"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def model(tiny_model):
    with papagan.load(tiny_model) as loaded:
        yield loaded


def texts(model, count=8, **settings):
    """With a push towards whatever closes a string, a number or a list."""
    closers = {
        token: 4 for token, data in enumerate(model.tokenizer.token_bytes) if data in (b'"', b"]", b"}", b"@", b".")
    }
    requests = [model.request([1, 17, 18], seed=n, temperature=2, logit_bias=closers, **settings) for n in range(count)]
    results = model.run(requests)
    assert {result.finish for result in results} == {"stop"}
    return [result.text for result in results]


@pytest.mark.parametrize("dummy_prefix", [False, True])
def test_each_kind_of_constraint(tmp_path, dummy_prefix):
    tokenizer = tiny.write_tokenizer(tmp_path / "t", add_dummy_prefix=dummy_prefix)
    with papagan.load(tiny.write_model(tmp_path / "m", tokenizer, vocab_size=544)) as model:
        for text in texts(model, json_schema=SCHEMA, dry_multiplier=5):
            jsonschema.validate(json.loads(text), SCHEMA)
        assert all(re.fullmatch(r" 0\d{3}/[çğ]{2}", text) for text in texts(model, regex=r" 0[0-9]{3}/[çğ]{2}"))
        labels = ["evet", "evet ama", 'ha"yır 🦜']
        assert {*texts(model, 24, choices=labels)} <= {*labels}
        for grammar in ('start: "(" D ")"\nD: /[0-9]/', 'root ::= "(" digit ")"\ndigit ::= [0-9]'):
            assert all(re.fullmatch(r"\(\d\)", text) for text in texts(model, grammar=grammar))


def reachable(tokenizer, constraint):
    """Every text that the masks let a model write."""
    threads = masks.MaskThreads()
    grammar = masks.Grammar(constraint, tokenizer, frozenset({2}), threads)
    grammar.users = 1
    grammar.compile()
    found, seen, open_paths = set(), set(), [(b"", *grammar.start)]
    while open_paths:
        text, matcher, outlook = open_paths.pop()
        allowed = (
            np.unpackbits(outlook.masks[0].view(np.uint8), bitorder="little").nonzero()[0] if outlook.masks else [2]
        )
        for token in map(int, allowed):
            longer = text + tokenizer.token_bytes[token]
            if token == 2:
                found.add(text.decode())
            elif longer not in seen:
                seen.add(longer)
                copy = matcher.deep_copy()
                open_paths.append((longer, copy, grammar.outlook(copy, [token], [])))
    return found


def test_no_number_is_lost_to_a_token_that_ends_in_a_minus(smollm):
    schema = {"type": "array", "items": {"type": "integer", "minimum": -1, "maximum": 1}, "minItems": 2, "maxItems": 2}
    expected = {(first, second) for first in (-1, 0, 1) for second in (-1, 0, 1)}
    assert {tuple(json.loads(text)) for text in reachable(load_tokenizer(smollm), Constraint.json(schema))} == expected


@given(
    st.sets(
        st.lists(st.sampled_from([" ", "bu", "gün", "bugün", " hava", "ha", "x"]), min_size=1, max_size=4).map("".join),
        min_size=1,
        max_size=4,
    )
)
def test_every_label_can_be_written(model, labels):
    assert reachable(model.tokenizer, Constraint.choice(sorted(labels))) == labels


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"


@pytest.mark.parametrize(
    "kind",
    [
        set[Literal["a", "b", "c", "d", "e"]],
        Annotated[frozenset[Literal[tuple("abcdefghij")]], pydantic.Field(min_length=2)],
        set[bool],
        set[Annotated[int, pydantic.Field(ge=1, le=4)]],
        dict[Literal["a", "b"], bool],
        Annotated[Cat | Dog, pydantic.Field(discriminator="kind")],
        pydantic.UUID4,
        uuid.UUID | datetime,
        Annotated[pydantic.SecretStr, pydantic.Field(max_length=5)],
    ],
)
def test_pydantics_schemas(model, kind):
    adapter = pydantic.TypeAdapter(kind)
    for text in texts(model, json_schema=adapter.json_schema()):
        adapter.validate_json(text)
        jsonschema.validate(json.loads(text), adapter.json_schema())


ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "format": "email", "pattern": ZOD_EMAIL, "maxLength": 30},
        {"type": "string", "format": "starts_with", "pattern": "^ab.*", "maxLength": 5},
        {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": False},
        {
            "type": "object",
            "propertyNames": {"pattern": "^[ab]$"},
            "additionalProperties": {"const": 1},
            "maxProperties": 1,
        },
        {"anyOf": [{"not": {}}, {"type": "boolean"}]},
        {"anyOf": [{"const": 1.5}, {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}]},
        {"type": "integer", "minimum": -1.7976931348623157e308, "maximum": 1.7976931348623157e308},
        {
            "properties": {"format": {"const": {"uniqueItems": True}}},
            "required": ["format"],
            "type": "object",
            "additionalProperties": False,
        },
    ],
)
def test_zods_schemas(model, schema):
    for text in texts(model, 4, json_schema=schema):
        jsonschema.validate(json.loads(text), schema)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"json_schema": {"type": "nonsense"}}, "cannot be enforced"),
        ({"json_schema": "{"}, "not valid JSON"),
        ({"json_schema": '{"items":' * 5000 + "{}" + "}" * 5000}, "nested more than 64"),
        ({"json_schema": {"const": "a" * 70_000}}, "larger than"),
        ({"json_schema": {"type": "array", "items": {"type": "object"}, "uniqueItems": True}}, "uniqueItems"),
        ({"json_schema": {"pattern": r"[\s\S]" * 7000}}, "characters in all"),
        ({"json_schema": {"x": {"pattern": "(?i)" + r"[\s\S]" * 100}, "$ref": "#/x"}}, "ignore case"),
        ({"regex": "(?i:" + r"\p{L}" * 100 + ")"}, "ignore case"),
        ({"grammar": "start: /" + r"[\s\S]" * 100 + "/i"}, "ignore case"),
        ({"regex": "(a"}, "cannot be enforced"),
        ({"grammar": "start: missing"}, "cannot be enforced"),
        ({"grammar": "root ::= ("}, "cannot be enforced"),
        ({"choices": []}, "one or more"),
        ({"choices": "ab"}, "one or more"),
        ({"choices": ["a"], "regex": "a"}, "only one"),
    ],
)
def test_what_cannot_be_enforced_is_refused(model, settings, message):
    with pytest.raises(RequestError, match=message) as raised:
        model.chat("Selam", **settings)
    assert raised.value.param == "constraint"


def test_forced_text_is_never_worked_out_beyond_the_answer(model):
    """Each of these forces gigabytes."""
    doubling = "\n".join(f"r{n}: r{n + 1} r{n + 1}" for n in range(40))
    for grammar in (
        f'start: r0\n{doubling}\nr40: "a"',
        '%llguidance {"no_forcing": false}\nstart: /(a{60000}){60000}/',
    ):
        assert set(model.respond("Selam", grammar=grammar, max_tokens=5).text) == {"a"}


def test_a_fixed_word_is_forced_and_fixed_punctuation_is_cut_by_the_model():
    tokenizer = load_tokenizer(MINI)

    def first_pieces(text):
        grammar = masks.Grammar(
            Constraint.choice([text]), tokenizer, frozenset([tokenizer.eos_id]), masks.MaskThreads()
        )
        grammar.users = 1
        grammar.compile()
        bits = np.unpackbits(grammar.start[1].masks[0].view(np.uint8), bitorder="little")
        return {tokenizer.token_bytes[token] for token in np.flatnonzero(bits)}

    for word in ("lar", "gün", " için", " İstanbul"):
        assert first_pieces(word) == {word.encode()}
    assert first_pieces("...") >= {b".", b"..."}


def test_an_answer_that_is_whole_with_its_last_token_is_not_cut_off(model):
    settings = {"choices": ["bugün hava"], "seed": 0}
    count = len(model.respond("Selam", **settings).tokens)
    endings = [model.respond("Selam", max_tokens=n, **settings).finish_reason for n in (count - 1, count)]
    assert endings == ["length", "stop"]


@pytest.mark.parametrize("constraint", [Constraint.json(SCHEMA), Constraint.regex("[^c]{70}[0-9]{3}")])
def test_forced_and_repeated_tokens_are_checked_together(schedule, constraint, monkeypatch):
    monkeypatch.setattr(masks, "_LOOK_AHEAD", 1)
    request = Request([100], Sampling(temperature=0.5, seed=0), constraint=constraint)
    plain, drafting = FakeBackend(), FakeBackend(drafts=True, cost=StepCost(8, 0.03, 0.12))
    assert drain(schedule(plain), [request]) == drain(schedule(drafting), [request])
    assert len(drafting.steps) < 0.7 * len(plain.steps)


def test_choices_share_one_grammar_and_a_stuck_mask_holds_up_no_one_else(schedule, monkeypatch):
    gate, compiled, outlook = threading.Event(), [], masks.Grammar.outlook

    def stuck(grammar, matcher, tokens, suggested):
        if not tokens:
            compiled.append(grammar)
        if grammar is compiled[0] and tokens:
            gate.wait(60)
        found = outlook(grammar, matcher, tokens, suggested)
        grammar.slow = grammar is compiled[0]
        return found

    monkeypatch.setattr(masks.Grammar, "outlook", stuck)
    scheduler, results = schedule(FakeBackend(sequences=8)), defaultdict(Result)
    request = Request([100], max_tokens=9, constraint=Constraint.regex("[0-9]{9}"))

    def run_until(condition):
        while not condition():
            for event in scheduler.step():
                results[event.id].add(event)

    scheduler.add(dict.fromkeys(range(16), request))
    run_until(lambda: results[0].tokens)
    scheduler.add({20: Request([101], max_tokens=5, ignore_eos=True)})
    scheduler.add({21: request})
    run_until(lambda: results[20].finish and results[21].finish)
    assert (len(compiled), len(results[0].tokens)) == (2, 1)
    gate.set()
    drain(scheduler, results=results)
    assert all(re.fullmatch(r"\d{9}", results[number].text) for number in range(16))


def test_a_grammar_that_spends_its_budget_fails_alone(schedule, monkeypatch):
    monkeypatch.setattr(masks, "BUDGET", 0)
    scheduler = schedule(FakeBackend())
    scheduler.add(
        {0: Request([100], constraint=Constraint.regex("a+")), 1: Request([100], max_tokens=1, ignore_eos=True)}
    )
    events = {}
    while scheduler.busy:
        events |= {event.id: event for event in scheduler.step()}
    assert (events[0].param, events[1].finish) == ("constraint", "length")
    assert "too long" in events[0].error


@pytest.mark.parametrize(
    ("rule", "pattern"),
    [("rest[max_tokens=2]: /[a-z]+/", "[a-z]+!"), ('rest[stop="."]: /[a-z]{0,3}/', r"[a-z]{0,3}\.?!")],
)
def test_a_grammar_that_cannot_be_rolled_back_is_followed_without_looking_ahead(model, rule, pattern):
    text = model.chat("Selam", grammar=f'start: "bugün hava " rest "!"\n{rule}', seed=1, max_tokens=40)
    assert re.fullmatch("bugün hava " + pattern, text)
