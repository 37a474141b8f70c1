"""Replies against OpenAI's own OpenAPI document."""

import jsonschema
import pytest

from tests.server.harness import CHAT, COMPLETIONS, FAIL, HELLO, RESPONSES

USAGE = {"stream_options": {"include_usage": True}}


@pytest.mark.parametrize("extra", [{}, {"n": 2, "logprobs": True, "top_logprobs": 2, **USAGE}])
def test_chat(api, conforms, extra):
    ask = {"messages": HELLO, "max_tokens": 4} | extra
    conforms("CreateChatCompletionResponse", api.ask(CHAT, **ask))
    for frame in api.frames(CHAT, **ask)[:-1]:
        conforms("CreateChatCompletionStreamResponse", frame)


@pytest.mark.parametrize("extra", [{}, {"n": 2, "logprobs": 2, **USAGE}, {"echo": True, "logprobs": 1}])
def test_completions(api, conforms, extra):
    ask = {"prompt": "Selam", "max_tokens": 4} | extra
    for reply in [api.ask(COMPLETIONS, **ask), *api.frames(COMPLETIONS, **ask)[:-1]]:
        # The schema forbids three nulls that OpenAI sends: an open choice's finish_reason, a chunk's usage,
        # and the score of a prompt's first token.
        if reply.get("usage") is None:
            reply.pop("usage", None)
        for choice in reply["choices"]:
            choice["finish_reason"] = choice["finish_reason"] or "stop"
            if choice["logprobs"] and choice["logprobs"]["tokens"][:1] == ["<s>"] and extra.get("echo"):
                choice["logprobs"] = {name: values[1:] for name, values in choice["logprobs"].items()}
        conforms("CreateCompletionResponse", reply)


@pytest.mark.parametrize(
    "extra",
    [
        {"instructions": "Kısa yaz.", "top_logprobs": 2, "metadata": {"a": "b"}},
        {"text": {"format": {"type": "json_schema", "name": "a", "schema": {"type": "boolean"}}}},
    ],
)
def test_responses(api, conforms, extra):
    ask = {"input": "Selam", "max_output_tokens": 16} | extra
    conforms("Response", api.ask(RESPONSES, **ask))
    for frame in api.frames(RESPONSES, **ask):
        conforms("ResponseStreamEvent", frame)


def test_failures_and_models(api, backend, conforms):
    conforms("ListModelsResponse", api.get("/v1/models").json())
    conforms("Model", api.get("/v1/models/papagan").json())
    conforms("ErrorResponse", api.post(CHAT, json={}).json())
    backend.script.append(FAIL)
    for frame in api.frames(RESPONSES, input="Selam"):
        conforms("ResponseStreamEvent", frame)


def test_the_validator_notices_a_wrong_reply(api, conforms):
    reply = api.chat()
    reply["choices"][0]["finish_reason"] = "eos_token"
    with pytest.raises(jsonschema.ValidationError):
        conforms("CreateChatCompletionResponse", reply)
