import json

import jsonschema
import openai
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from papagan.text.history import fit_history
from papagan.text.messages import Message
from papagan_server.conversation import DROPPED_HEADER
from tests import tiny
from tests.server.harness import CHAT, FAIL, HELLO, load_steered, serving

TOOL = {"type": "function", "function": {"name": "hava", "parameters": {"type": "object"}}}
LONG = " ".join(tiny.sentences(100))


def content(reply, index=0):
    return reply["choices"][index]["message"]["content"]


def choices(frames, index=0):
    return [choice for frame in frames[:-1] for choice in frame["choices"] if choice["index"] == index]


def streamed(frames, index=0):
    return "".join(choice["delta"].get("content", "") for choice in choices(frames, index))


def test_the_sdk_gets_the_models_own_answer_whole_and_streamed(api, model):
    expected = model.chat(HELLO, temperature=0, max_tokens=12)
    ask = {"model": "papagan", "messages": HELLO, "temperature": 0, "max_tokens": 12}
    whole = api.sdk().chat.completions.create(**ask)
    with api.sdk().chat.completions.stream(**ask, stream_options={"include_usage": True}) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
    assert whole.choices[0].message.content == expected
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]) == expected
    assert whole.usage.prompt_tokens == chunks[-1].usage.prompt_tokens == len(model.tokenizer.encode("Selam")) + 3
    assert whole.usage.completion_tokens == chunks[-1].usage.completion_tokens == 12


def test_a_stream_has_role_then_text_then_finish_and_no_usage_unasked(api, say):
    say("bugün hava")
    response = api.post(CHAT, json={"messages": HELLO, "stream": True})
    assert response.headers["content-type"] == "text/event-stream; charset=utf-8"
    assert response.headers["x-accel-buffering"] == "no"
    say("bugün hava")
    frames = api.frames(CHAT, messages=HELLO)
    first, *middle, last = choices(frames)
    assert first["delta"] == {"role": "assistant", "content": ""}
    assert (last["delta"], last["finish_reason"], frames[-1]) == ({}, "stop", "[DONE]")
    assert all(choice["finish_reason"] is None for choice in [first, *middle])
    assert streamed(frames) == "bugün hava"
    assert all(frame["choices"] and "usage" not in frame for frame in frames[:-1])
    assert len({(frame["id"], frame["created"], frame["model"]) for frame in frames[:-1]}) == 1


def test_usage_comes_last_or_on_every_chunk(api):
    ask = {"messages": HELLO, "max_tokens": 5, "ignore_eos": True, "n": 2}
    *chunks, last, _ = api.frames(CHAT, **ask, stream_options={"include_usage": True})
    assert all(chunk["usage"] is None for chunk in chunks)
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 10)
    assert last["usage"]["prompt_tokens"] == api.chat()["usage"]["prompt_tokens"]
    *chunks, _ = api.frames(CHAT, **ask, stream_options={"continuous_usage_stats": True})
    counts = [chunk["usage"]["completion_tokens"] for chunk in chunks]
    assert counts == sorted(counts) and counts[-1] == 10


def test_a_reused_prefix_is_reported(api):
    messages = [{"role": "user", "content": " ".join(tiny.sentences(8, seed=5))}]
    first, second = (api.chat(messages)["usage"] for _ in range(2))
    assert first["prompt_tokens_details"]["cached_tokens"] < 5
    assert second["prompt_tokens_details"]["cached_tokens"] > first["prompt_tokens"] / 2


def test_parts_and_developer_are_read_as_plain_turns(api):
    def parts(*texts):
        return [{"type": "text", "text": text} for text in texts]

    fancy = [
        {"role": "developer", "content": parts("Kısa yaz.")},
        {"role": "user", "content": parts("Selam", "nasılsın"), "name": "a"},
        {"role": "assistant", "content": parts("Merhaba")},
        {"role": "user", "content": "bugün"},
    ]
    plain = [
        {"role": "user", "content": "Kısa yaz.\n\nSelam\nnasılsın"},
        {"role": "assistant", "content": "Merhaba"},
        {"role": "user", "content": "bugün"},
    ]
    assert api.ask("/tokenize", messages=fancy)["tokens"] == api.ask("/tokenize", messages=plain)["tokens"]
    assert content(api.chat(fancy)) == content(api.chat(plain))


@pytest.mark.parametrize(
    "extra",
    [
        {"stop": None, "logit_bias": {}, "user": "", "n": None, "stream": None, "response_format": None},
        {
            "store": False,
            "user": 5,
            "some_new_field": 1,
            "metadata": {"a": "b"},
            "reasoning_effort": "low",
            "verbosity": "low",
        },
        {"prediction": {"type": "content", "content": "x"}, "service_tier": "auto", "prompt_cache_key": "k"},
        {"tools": [], "stop": [], "modalities": ["text"], "stream_options": {"include_usage": None}},
        {"tools": [TOOL], "parallel_tool_calls": True},
        {"tools": [TOOL], "tool_choice": "auto", "function_call": "none"},
        {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [TOOL]}}},
        {"response_format": {"type": "text"}, "stop": "", "top_k": -1, "max_tokens": 8.0},
        {"temperature": 0.00001},
        {"temperature": 1, "top_p": 0},
        {"temperature": 1, "top_k": 1},
        {"temperature": 1, "min_p": 1},
    ],
)
def test_these_fields_leave_the_greedy_answer_as_it_is(api, extra):
    assert content(api.chat(**extra)) == content(api.chat())


@pytest.mark.parametrize(
    "extra",
    [
        {"presence_penalty": 2},
        {"frequency_penalty": 2},
        {"repetition_penalty": 5},
        {"dry_multiplier": 50, "dry_base": 2, "dry_allowed_length": 1, "dry_sequence_breakers": []},
    ],
)
def test_penalties_reach_the_sampler(api, model, extra):
    ask = {"temperature": 0, "max_tokens": 40, "ignore_eos": True, "logit_bias": dict.fromkeys(range(300, 306), 20)}
    assert content(api.chat(**ask, **extra)) == model.chat(HELLO, **ask, **extra) != model.chat(HELLO, **ask)


@pytest.mark.parametrize(
    ("extra", "param"),
    [
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": TOOL}, "tool_choice"),
        ({"tools": [TOOL], "tool_choice": "sometimes"}, "tool_choice"),
        ({"tools": [TOOL, TOOL]}, "tools"),
        ({"stop_token_ids": [999999]}, "stop_token_ids"),
        ({"audio": {"voice": "alloy"}}, "audio"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"moderation": {"model": "x"}}, "moderation"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"top_logprobs": 21, "logprobs": True}, "top_logprobs"),
        ({"temperature": 2.5}, "temperature"),
        ({"min_p": 2}, "min_p"),
        ({"dry_base": 0}, "dry_base"),
        ({"n": 129}, "n"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"logit_bias": {"999999": 5}}, "logit_bias"),
        ({"logit_bias": {"5": 101}}, "logit_bias"),
        ({"stop": ["a"] * 65}, "stop"),
        ({"stop": "a" * 257}, "stop[0]"),
        ({"messages": []}, "messages"),
        ({"messages": None}, "messages"),
        ({"messages": HELLO * 2049}, "messages"),
        ({"messages": ["Selam"]}, "messages[0]"),
        ({"messages": [{"role": "robot", "content": "x"}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages[0].content[0]"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "kuş"}}}}, "response_format"),
        ({"response_format": {"type": "json_schema", "schema": {"title": "a" * 70_000}}}, "response_format"),
        (
            {"response_format": {"type": "json_schema", "schema": json.loads('{"items":' * 65 + "{}" + "}" * 65)}},
            "response_format",
        ),
    ],
)
def test_a_refusal_names_its_field_before_any_stream_begins(api, extra, param):
    assert api.refused(CHAT, **{"messages": HELLO, "stream": True} | extra)["param"] == param


def test_both_token_caps_are_honoured_and_a_large_one_is_clamped(api):
    reply = api.ask(CHAT, messages=HELLO, max_completion_tokens=3, ignore_eos=True)
    assert (reply["usage"]["completion_tokens"], reply["choices"][0]["finish_reason"]) == (3, "length")
    reply = api.chat([{"role": "user", "content": "bugün " * 200}], max_tokens=10**30, ignore_eos=True)
    assert reply["usage"]["total_tokens"] == 256
    reply = api.chat([{"role": "user", "content": "bugün " * 200}], max_tokens=-1, ignore_eos=True)
    assert reply["usage"]["total_tokens"] == 256


def test_a_stop_token_or_a_stop_string_that_spells_a_control_token_ends_the_answer(api, model, say):
    say("bugün", 300, " hava")
    assert content(api.chat(stop_token_ids=[300])) == "bugün"
    say("bugün", model.tokenizer.control["<|user|>"], " hava")
    assert content(api.chat(stop="<|user|>")) == "bugün"


@pytest.mark.parametrize("extra", [{}, {"stream": True}, {"max_tokens": 5}, {"truncate_history": True}])
def test_a_prompt_past_the_context_gets_both_counts(api, model, extra):
    error = api.refused(CHAT, messages=[{"role": "user", "content": LONG}], **extra)
    assert (error["code"], error["param"]) == ("context_length_exceeded", "messages")
    assert "This model's maximum context length is 256 tokens" in error["message"]
    assert str(len(model.chat_prompt(LONG))) in error["message"]


def test_seeded_choices_differ_from_each_other_and_repeat(api):
    ask = {"messages": HELLO, "n": 3, "temperature": 1, "seed": 7, "max_tokens": 10}
    reply, frames = api.ask(CHAT, **ask), api.frames(CHAT, **ask)
    texts = [content(reply, n) for n in range(3)]
    assert len(set(texts)) == 3
    assert [streamed(frames, n) for n in range(3)] == texts
    assert all(choices(frames, n)[0]["delta"]["role"] == "assistant" for n in range(3))


@pytest.mark.parametrize(
    ("pieces", "text"),
    [(["ev", "\n", "So", "ru", ":", " su"], "ev"), (["ev", "\n", "So"], "ev\nSo"), (["\n", "So", "n"], "\nSon")],
)
def test_no_part_of_a_stop_string_is_streamed_or_scored(api, backend, say, pieces, text):
    say(*pieces)
    backend.delay = 0.003
    frames = api.frames(CHAT, messages=HELLO, stop="\nSoru:", logprobs=True)
    assert streamed(frames) == text
    for choice in choices(frames):
        scores = (choice["logprobs"] or {"content": []})["content"]
        assert b"".join(bytes(each["bytes"]) for each in scores).decode() == choice["delta"].get("content", "")


@pytest.mark.parametrize(("cap", "text"), [(9, "🦜"), (2, "\ufffd")])
def test_a_character_in_byte_tokens_keeps_its_true_bytes(api, say, cap, text):
    ask = {"messages": HELLO, "max_tokens": cap, "logprobs": True, "top_logprobs": 2}
    assert len(say("🦜")) == 4
    reply = api.ask(CHAT, **ask)
    say("🦜")
    frames = api.frames(CHAT, **ask)
    assert content(reply) == streamed(frames) == text
    scores = reply["choices"][0]["logprobs"]["content"]
    assert [each["bytes"] for each in scores] == [[byte] for byte in "🦜".encode()[:cap]]
    assert scores[0]["token"] == "bytes:\\xf0" and len(scores[0]["top_logprobs"]) == 2
    in_stream = [each for choice in choices(frames) if choice["logprobs"] for each in choice["logprobs"]["content"]]
    assert [each["bytes"] for each in in_stream] == [each["bytes"] for each in scores]


def test_a_line_separator_cannot_split_an_event(api, say):
    say("bir\u2028iki")
    assert api.post(CHAT, json={"messages": HELLO, "stream": True}).content.isascii()
    say("bir\u2028iki")
    assert streamed(api.frames(CHAT, messages=HELLO)) == "bir\u2028iki"


def test_a_failure_mid_stream_raises_in_the_sdk_and_spares_the_next_request(api, model, backend):
    backend.script.extend([*model.tokenizer.encode("bugün hava"), FAIL])
    frames = api.frames(CHAT, messages=HELLO)
    assert streamed(frames) == "bugün hava" and frames[-1]["error"]["type"] == "server_error"
    assert not any(choice["finish_reason"] for choice in choices(frames))
    backend.script.append(FAIL)
    with pytest.raises(openai.APIError, match="on fire"):
        list(api.sdk().chat.completions.create(model="papagan", messages=HELLO, stream=True))
    backend.script.append(FAIL)
    assert "on fire" in api.refused(CHAT, 500, messages=HELLO)["message"]
    assert api.chat()["usage"]["completion_tokens"] == 8


def test_a_random_model_is_held_to_a_schema(api):
    class Weather(pydantic.BaseModel):
        rain: bool
        degrees: int = pydantic.Field(ge=-40, le=50)
        şehir: str = pydantic.Field(max_length=6)

    reply = api.sdk().chat.completions.parse(model="papagan", messages=HELLO, response_format=Weather, n=4, seed=1)
    for choice in reply.choices:
        jsonschema.validate(json.loads(choice.message.content), Weather.model_json_schema())
    closers = api.ask("/tokenize", prompt="}", add_special_tokens=False)["tokens"]
    reply = api.chat(response_format={"type": "json_object"}, logit_bias={closers[0]: 100})
    assert json.loads(content(reply)) == {}


def test_a_schema_that_proves_too_hard_mid_answer_is_the_clients_fault(api):
    schema = {"type": "object", "properties": {f"p{n}": {} for n in range(600)}}
    error = api.refused(CHAT, messages=HELLO, temperature=0, response_format={"type": "json_schema", "schema": schema})
    assert error["param"] == "response_format"


def turns(count):
    texts = tiny.sentences(2 * count + 1, seed=3)
    spoken = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    return [{"role": "system", "content": "Kısa yaz."}, *spoken]


def test_history_is_cut_only_when_asked_and_the_reply_says_so(api, model):
    messages = turns(30)
    assert api.refused(CHAT, messages=messages)["code"] == "context_length_exceeded"
    ask = {"messages": messages, "max_tokens": 8, "temperature": 0}
    response = api.post(CHAT, json=ask | {"truncate_history": True})
    dropped = int(response.headers[DROPPED_HEADER])
    assert content(response.json()) == content(api.chat([messages[0], *messages[1 + dropped :]]))
    with serving(model, truncate_history=True) as cutting:
        assert cutting.post(CHAT, json=ask | {"stream": True}).headers[DROPPED_HEADER] == str(dropped)
        assert DROPPED_HEADER not in cutting.post(CHAT, json=ask | {"messages": HELLO}).headers
        cutting.refused(CHAT, **ask, truncate_history=False)


@given(count=st.integers(0, 40), max_tokens=st.none() | st.integers(1, 4096))
def test_truncation_drops_the_fewest_whole_turns_that_leave_room(model, count, max_tokens):
    system, *spoken = [Message(**message) for message in turns(count)]
    budget = 256 - (64 if max_tokens is None else min(max_tokens, 128))
    prompts = ((model.chat_prompt([system, *spoken[cut:]]), cut) for cut in range(0, len(spoken), 2))
    kept, prompt = fit_history([system, *spoken], model.chat_prompt, 256, max_tokens)
    assert (prompt, 1 + len(spoken) - len(kept)) == next(each for each in prompts if len(each[0]) <= budget)


def test_a_base_model_completes_and_says_why_it_cannot_chat(tiny_neox):
    with load_steered(tiny_neox) as base, serving(base) as api:
        assert "no chat template" in api.refused(CHAT, messages=HELLO)["message"]
        assert api.get("/v1/models").json()["data"][0]["chat"] is False
        assert api.ask("/v1/completions", prompt="bugün")["choices"][0]["text"]
