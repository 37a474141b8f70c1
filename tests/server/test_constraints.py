import json
import math
import re

import pytest

from tests.server.harness import CHAT, COMPLETIONS, HELLO, MESSAGES, RESPONSES

LABELS = ["olumlu", "olumsuz", "nötr"]
FLAG = {"type": "object", "properties": {"a": {"type": "boolean"}}, "required": ["a"], "additionalProperties": False}
FLAG_TEXT = r'\{"a": (true|false)\}'


@pytest.mark.parametrize(
    ("extra", "pattern"),
    [
        ({"structured_outputs": {"choice": LABELS}}, "|".join(LABELS)),
        ({"structured_outputs": {"regex": "[0-9]{3}-ş"}}, "[0-9]{3}-ş"),
        ({"structured_outputs": {"json": FLAG}}, FLAG_TEXT),
        ({"structured_outputs": {"json": json.dumps(FLAG), "regex": None, "disable_fallback": False}}, FLAG_TEXT),
        ({"structured_outputs": {"grammar": 'start: "a" ("b" | "c")'}}, "a[bc]"),
        ({"structured_outputs": {"grammar": 'root ::= "a" [bc]'}}, "a[bc]"),
        ({"guided_choice": LABELS}, "|".join(LABELS)),
        ({"guided_regex": "[0-9]{3}"}, "[0-9]{3}"),
        ({"guided_json": FLAG}, FLAG_TEXT),
        ({"guided_grammar": 'root ::= "a" [bc]'}, "a[bc]"),
        ({"grammar": 'root ::= "a" [bc]'}, "a[bc]"),
        ({"json_schema": FLAG}, FLAG_TEXT),
    ],
)
def test_a_random_model_follows_a_constraint_on_every_route(api, extra, pattern):
    texts = [
        api.ask(CHAT, messages=HELLO, **extra)["choices"][0]["message"]["content"],
        api.ask(COMPLETIONS, prompt="Selam", max_tokens=-1, **extra)["choices"][0]["text"],
        api.ask(RESPONSES, input="Selam", **extra)["output"][0]["content"][0]["text"],
        api.ask(MESSAGES, messages=HELLO, **extra)["content"][0]["text"],
    ]
    assert all(re.fullmatch(pattern, text) for text in texts), texts


def test_each_label_gets_its_probability_whole_and_streamed(api, model):
    ask = {"messages": HELLO, "structured_outputs": {"choice": LABELS}, "logprobs": True}
    scores = {}
    for label in LABELS:
        answer = model.tokenizer.encode(label)
        reply = api.ask(COMPLETIONS, prompt=model.chat_prompt(HELLO) + answer, echo=True, logprobs=0, max_tokens=0)
        scores[label] = math.exp(sum(reply["choices"][0]["logprobs"]["token_logprobs"][-len(answer) :]))
    expected = pytest.approx({label: score / sum(scores.values()) for label, score in scores.items()}, rel=1e-3)
    assert api.ask(CHAT, **ask)["choices"][0]["probabilities"] == expected
    assert api.frames(CHAT, **ask)[-2]["choices"][0]["probabilities"] == expected


@pytest.mark.parametrize(
    ("extra", "param"),
    [
        ({"structured_outputs": {"regex": "("}}, "structured_outputs.regex"),
        ({"structured_outputs": {"choice": []}}, "structured_outputs.choice"),
        ({"structured_outputs": {"json": "{"}}, "structured_outputs.json"),
        ({"structured_outputs": {"structural_tag": "x"}}, "structured_outputs.structural_tag"),
        ({"structured_outputs": {"regex": "a"}, "guided_choice": ["a"]}, "guided_choice"),
        ({"grammar": "root ::= missing"}, "grammar"),
        ({"guided_whitespace_pattern": " "}, "guided_whitespace_pattern"),
        ({"mirostat": 2}, "mirostat"),
        ({"typical_p": 0.5}, "typical_p"),
        ({"min_tokens": 5}, "min_tokens"),
        ({"bad_words": ["su"]}, "bad_words"),
        ({"use_beam_search": True}, "use_beam_search"),
        ({"chat_template": "{{ 1 }}"}, "chat_template"),
        ({"stop_sequences": ["a"]}, "stop_sequences"),
    ],
)
def test_a_field_that_would_change_the_answer_is_never_ignored(api, extra, param):
    assert api.refused(CHAT, messages=HELLO, stream=True, **extra)["param"] == param


def test_other_servers_fields_pass_when_they_are_off(api):
    off = {"mirostat": 0, "typical_p": 1.0, "min_tokens": 0, "bad_words": [], "grammar": "", "guided_json": None}
    assert api.chat(**off)["choices"] == api.chat()["choices"]
