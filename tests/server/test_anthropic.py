"""Anthropic's API, through its SDK."""

import anthropic
import pydantic
import pytest

from tests.server.harness import FAIL, HELLO, serving
from tests.server.test_tools import ANSWER, CALLS, CHAT_TOOLS, CITY, FUNCTIONS

TOOLS = [{"name": each["name"], "description": each.get("description", ""), "input_schema": CITY} for each in FUNCTIONS]
GREEDY = {"extra_body": {"temperature": 0}}


def create(api, stream=False, **ask):
    ask = {"model": "papagan", "max_tokens": 200, "messages": HELLO} | ask
    if not stream:
        return api.anthropic().messages.create(**ask)
    with api.anthropic().messages.stream(**ask) as events:
        return events.get_final_message()


def prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


@pytest.mark.parametrize("stream", [False, True])
def test_the_answer_and_the_counts_are_those_of_chat(api, stream):
    system = [{"type": "text", "text": "Kısa yaz.", "cache_control": {"type": "ephemeral"}}]
    message = create(api, stream, system=system, max_tokens=8, **GREEDY)
    expected = api.chat([{"role": "system", "content": "Kısa yaz."}, *HELLO])
    assert [block.text for block in message.content] == [expected["choices"][0]["message"]["content"]]
    assert (message.stop_reason, message.usage.output_tokens) == ("max_tokens", 8)
    counted = api.anthropic().messages.count_tokens(model="papagan", system=system, messages=HELLO)
    assert counted.input_tokens == prompt_tokens(message) == expected["usage"]["prompt_tokens"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("stops", "expected"), [([], ("ev su", "end_turn", None)), (["x", " su"], ("ev", "stop_sequence", " su"))]
)
def test_it_says_why_it_stopped(api, say, stream, stops, expected):
    say("ev su")
    message = create(api, stream, stop_sequences=stops)
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == expected


@pytest.mark.parametrize("stream", [False, True])
def test_thinking_and_tool_use_come_as_blocks_and_go_back_as_history(agent, stream):
    agent.say(ANSWER)
    message = create(agent, stream, tools=TOOLS, thinking={"type": "adaptive"})
    thinking, text, *calls = message.content
    assert (message.stop_reason, thinking.thinking, text.text) == ("tool_use", "bir soru", "Selam")
    assert [(call.name, call.input) for call in calls] == CALLS
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "yağmur"} for call in calls]
    history = [*HELLO, {"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
    tool_calls = [{"function": {"name": name, "arguments": arguments}} for name, arguments in CALLS]
    said = {"role": "assistant", "content": "Selam", "reasoning_content": "bir soru", "tool_calls": tool_calls}
    same = agent.ask(
        "/tokenize", messages=[*HELLO, said, *[{"role": "tool", "content": "yağmur"}] * 2], tools=CHAT_TOOLS
    )
    assert prompt_tokens(create(agent, messages=history, tools=TOOLS, max_tokens=1)) == same["count"]


def test_a_named_tool_and_an_output_format_are_enforced(agent):
    class Weather(pydantic.BaseModel):
        rain: bool

    ask = {"thinking": {"type": "disabled"}, "model": "papagan", "max_tokens": 200, "messages": HELLO}
    (call,) = create(agent, tools=TOOLS, tool_choice={"type": "tool", "name": "saat"}, **ask).content
    assert (call.name, list(call.input)) == ("saat", ["yer"])
    assert isinstance(agent.anthropic().messages.parse(output_format=Weather, **ask).parsed_output, Weather)


def test_a_begun_answer_is_continued(api, model):
    message = create(api, messages=[*HELLO, {"role": "assistant", "content": "bugün"}], max_tokens=6, **GREEDY)
    prompt = model.chat_prompt(HELLO) + model.tokenizer.encode("bugün")
    assert message.content[0].text == model.complete(prompt, temperature=0, max_tokens=6)


def test_errors_have_anthropics_shape_and_the_key_its_header(api, model, backend):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    with pytest.raises(anthropic.BadRequestError, match="reads only text"):
        create(api, messages=[{"role": "user", "content": [image]}])
    with pytest.raises(anthropic.NotFoundError) as caught:
        create(api, model="another")
    assert (caught.value.body["type"], caught.value.body["error"]["type"]) == ("error", "not_found_error")
    backend.script.extend([300, FAIL])
    with pytest.raises(anthropic.APIStatusError, match="on fire"):
        create(api, stream=True)
    with serving(model, api_key="gizli") as closed:
        assert [card.id for card in closed.anthropic("gizli").models.list()] == ["tiny"]
        with pytest.raises(anthropic.AuthenticationError):
            create(closed)
