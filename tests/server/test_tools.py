"""Tool calls, reasoning and the template's switches, through the openai SDK."""

import json

import jsonschema
import pytest

from tests import tiny
from tests.server.harness import CHAT, HELLO, RESPONSES, load_steered, serving

CITY = {"type": "object", "properties": {"yer": {"type": "string", "maxLength": 8}}, "required": ["yer"]}
CITY["additionalProperties"] = False
FUNCTIONS = [{"name": "hava", "description": "Hava durumu", "parameters": CITY}, {"name": "saat", "parameters": CITY}]
CHAT_TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
FLAT_TOOLS = [{"type": "function"} | function for function in FUNCTIONS]
CALLS = [("hava", {"yer": "İzmir"}), ("saat", {"yer": "Van"})]


def spelt(name, arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}</tool_call>"


ANSWER = "<think>bir soru</think>Selam" + "".join(spelt(*call) for call in CALLS)


def chat(api, stream, **ask):
    completions = api.sdk().chat.completions
    if not stream:
        return completions.create(model="papagan", **ask).choices[0]
    from openai.lib.streaming.chat import ChatCompletionStreamState

    state = ChatCompletionStreamState()
    for chunk in completions.create(model="papagan", stream=True, **ask):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot.choices[0]


def respond(api, stream, **ask):
    if not stream:
        return api.sdk().responses.create(model="papagan", **ask)
    with api.sdk().responses.stream(model="papagan", **ask) as events:
        return events.get_final_response()


@pytest.mark.parametrize("stream", [False, True])
def test_chat_parts_reasoning_text_and_parallel_calls_and_reads_them_back(agent, stream):
    agent.say(ANSWER)
    choice = chat(agent, stream, messages=HELLO, tools=CHAT_TOOLS)
    message = choice.message
    assert (choice.finish_reason, message.reasoning_content, message.content) == ("tool_calls", "bir soru", "Selam")
    assert [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls] == CALLS
    assert len({call.id for call in message.tool_calls}) == 2
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "yağmur"}
    history = [*HELLO, message.model_dump(), result]
    tokens = agent.ask("/tokenize", messages=history, tools=CHAT_TOOLS)["tokens"]
    assert agent.ask("/detokenize", tokens=tokens)["prompt"].endswith(f"{ANSWER}<tool_response>yağmur</tool_response>")


@pytest.mark.parametrize("stream", [False, True])
def test_responses_gives_items_and_takes_them_back_whole_or_by_id(agent, stream):
    agent.say(ANSWER)
    response = respond(agent, stream, input="Selam", tools=FLAT_TOOLS)
    reasoning, _, *calls = response.output
    assert (reasoning.content[0].text, response.output_text) == ("bir soru", "Selam")
    assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
    assert 0 < response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens
    result = {"type": "function_call_output", "call_id": calls[0].call_id, "output": "yağmur"}
    ask = {"tools": FLAT_TOOLS, "max_output_tokens": 8, "temperature": 0}
    items = [item.model_dump() for item in response.output]
    replies = [
        agent.ask(RESPONSES, input=[*HELLO, *items, result], **ask),
        agent.ask(RESPONSES, input=[*HELLO, *({"id": item["id"]} for item in items), result], **ask),
        agent.ask(RESPONSES, input=[result], previous_response_id=response.id, **ask),
    ]
    tool_calls = [{"function": {"name": name, "arguments": arguments}} for name, arguments in CALLS]
    said = {"role": "assistant", "content": "Selam", "reasoning_content": "bir soru", "tool_calls": tool_calls}
    count = agent.ask("/tokenize", messages=[*HELLO, said, {"role": "tool", "content": "yağmur"}], tools=CHAT_TOOLS)
    assert [reply["usage"]["input_tokens"] for reply in replies] == [count["count"]] * 3


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ("required", {"hava", "saat"}),
        ({"type": "function", "function": {"name": "saat"}}, {"saat"}),
        ({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": CHAT_TOOLS[:1]}}, {"hava"}),
    ],
)
def test_a_random_model_makes_one_valid_call_when_it_must(agent, choice, names):
    ask = {"tools": CHAT_TOOLS, "tool_choice": choice, "parallel_tool_calls": False, "reasoning_effort": "none"}
    for answer in agent.ask(CHAT, messages=HELLO, n=4, seed=1, **ask)["choices"]:
        (call,) = answer["message"]["tool_calls"]
        assert (answer["finish_reason"], answer["message"]["content"]) == ("tool_calls", None)
        assert call["function"]["name"] in names
        jsonschema.validate(json.loads(call["function"]["arguments"]), CITY)


def test_a_model_that_knows_no_tools_chats_unless_it_must_call(tmp_path, tiny_tokenizer):
    folder = tiny.write_model(tmp_path / "model", tiny_tokenizer, context=1024)
    with load_steered(folder) as model, serving(model) as api:
        assert api.chat(tools=CHAT_TOOLS)["choices"] == api.chat()["choices"]
        named = {"type": "function", "name": "saat"}
        (call,) = api.ask(RESPONSES, input="su", tools=FLAT_TOOLS, tool_choice=named)["output"]
        assert (call["name"], list(json.loads(call["arguments"]))) == ("saat", ["yer"])


def test_a_call_that_the_cap_cuts_off_is_not_given_as_whole(agent):
    ask = {"tool_choice": "required", "parallel_tool_calls": False, "chat_template_kwargs": {"enable_thinking": False}}
    agent.say(spelt(*CALLS[0]))
    length = agent.ask(CHAT, messages=HELLO, tools=CHAT_TOOLS, **ask)["usage"]["completion_tokens"]
    ask["max_tokens"] = length - len("</tool_call>") - 4
    choice = agent.ask(CHAT, messages=HELLO, tools=CHAT_TOOLS, seed=1, **ask | {"max_tokens": 40})["choices"][0]
    assert choice["finish_reason"] == "length" and "tool_calls" not in choice["message"]
    agent.say(spelt(*CALLS[0]))
    response = agent.ask(RESPONSES, input="Selam", tools=FLAT_TOOLS, **ask)
    assert (response["status"], response["output"]) == ("incomplete", [])


@pytest.mark.parametrize("stream", [False, True])
def test_the_older_functions_get_a_function_call(agent, stream):
    agent.say(spelt(*CALLS[0]))
    choice = chat(agent, stream, messages=HELLO, functions=FUNCTIONS)
    called = choice.message.function_call
    assert (choice.finish_reason, called.name, json.loads(called.arguments)) == ("function_call", *CALLS[0])


def test_a_schema_applies_after_the_reasoning(agent):
    agent.say('<think>bir {soru}</think>{"yer": "Van"}')
    message = chat(agent, False, messages=HELLO, response_format={"type": "json_schema", "schema": CITY}).message
    assert (message.reasoning_content, json.loads(message.content)) == ("bir {soru}", {"yer": "Van"})


@pytest.mark.parametrize(
    ("extra", "prompt"),
    [
        ({}, "<s><|user|>Selam<|assistant|>"),
        ({"add_generation_prompt": False}, "<s><|user|>Selam"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "<s><|user|>Selam<|assistant|><think></think>"),
        ({"think": False}, "<s><|user|>Selam<|assistant|><think></think>"),
        ({"reasoning_effort": "none"}, "<s><|user|>Selam<|assistant|><think></think>"),
        (
            {"messages": [*HELLO, {"role": "assistant", "content": "Mer"}], "continue_final_message": True},
            "<s><|user|>Selam<|assistant|>Mer",
        ),
    ],
)
def test_the_templates_switches_work_in_chat_and_in_tokenize(agent, extra, prompt):
    ask = {"messages": HELLO} | extra
    tokenized = agent.ask("/tokenize", **ask)
    assert "".join(tokenized["pieces"]) == prompt
    assert agent.ask(CHAT, max_tokens=1, **ask)["usage"]["prompt_tokens"] == tokenized["count"]


def test_replies_with_calls_and_reasoning_fit_the_specification(agent, conforms):
    agent.say(*[ANSWER] * 4)
    conforms("CreateChatCompletionResponse", agent.ask(CHAT, messages=HELLO, tools=CHAT_TOOLS))
    for frame in agent.frames(CHAT, messages=HELLO, tools=CHAT_TOOLS)[:-1]:
        conforms("CreateChatCompletionStreamResponse", frame)
    conforms("Response", agent.ask(RESPONSES, input="Selam", tools=FLAT_TOOLS))
    frames = agent.frames(RESPONSES, input="Selam", tools=FLAT_TOOLS)
    assert [frame["sequence_number"] for frame in frames] == list(range(len(frames)))
    for frame in {(frame["type"], frame.get("output_index")): frame for frame in frames}.values():
        conforms("ResponseStreamEvent", frame)
