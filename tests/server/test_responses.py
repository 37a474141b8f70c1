import json

import openai
import pydantic
import pytest

from papagan_server.conversation import DROPPED_HEADER
from tests.server.harness import FAIL, HELLO, RESPONSES, serving


def test_the_sdk_holds_a_conversation_by_resending_output(api, model, say):
    say("Merhaba")
    first = api.sdk().responses.create(model="papagan", input="Selam", instructions="Kısa yaz.")
    assert (first.output_text, first.status) == ("Merhaba", "completed")
    history = [*HELLO, *first.output, {"role": "user", "content": [{"type": "input_text", "text": "nasılsın"}]}]
    second = api.sdk().responses.create(input=history, instructions="Kısa yaz.", temperature=0, max_output_tokens=16)
    plain = [("system", "Kısa yaz."), ("user", "Selam"), ("assistant", "Merhaba"), ("user", "nasılsın")]
    messages = [{"role": role, "content": text} for role, text in plain]
    assert second.output_text == model.chat(messages, temperature=0, max_tokens=16)
    assert (second.status, second.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (second.usage.input_tokens, second.usage.output_tokens) == (len(model.chat_prompt(messages)), 16)


def test_a_stream_has_every_event_in_order(api, say):
    say("bugün 🦜")
    with api.sdk().responses.stream(model="papagan", input="Selam", include=["message.output_text.logprobs"]) as stream:
        events = list(stream)
        final = stream.get_final_response()
    assert list(dict.fromkeys(event.type.removeprefix("response.") for event in events)) == [
        "created",
        "in_progress",
        "output_item.added",
        "content_part.added",
        "output_text.delta",
        "output_text.done",
        "content_part.done",
        "output_item.done",
        "completed",
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert {event.item_id for event in events if hasattr(event, "item_id")} == {final.output[0].id}
    assert "".join(event.delta for event in events if event.type.endswith("delta")) == final.output_text == "bugün 🦜"
    assert b"".join(bytes(each.bytes) for each in final.output[0].content[0].logprobs).decode() == "bugün 🦜"


def test_a_failure_ends_the_stream_as_failed_and_raises_in_the_sdk(api, backend):
    backend.script.extend([300, FAIL])
    *_, error, failed = api.frames(RESPONSES, input="Selam")
    assert (error["type"], failed["type"], failed["response"]["status"]) == ("error", "response.failed", "failed")
    backend.script.append(FAIL)
    with pytest.raises(openai.APIError, match="on fire"):
        list(api.sdk().responses.create(input="Selam", stream=True))


def test_a_text_format_is_enforced(api):
    class Answer(pydantic.BaseModel):
        yes: bool

    reply = api.sdk().responses.parse(model="papagan", input="Selam", text_format=Answer)
    assert json.loads(reply.output_text) in ({"yes": True}, {"yes": False})


def test_a_schema_that_proves_too_hard_mid_answer_names_this_apis_field(api):
    schema = {"type": "object", "properties": {f"p{n}": {} for n in range(600)}}
    ask = {"input": "Selam", "temperature": 0, "text": {"format": {"type": "json_schema", "schema": schema}}}
    assert api.refused(RESPONSES, **ask)["param"] == "text.format"
    *_, error, failed = api.frames(RESPONSES, **ask)
    assert (error["param"], failed["response"]["error"]["code"]) == ("text.format", "invalid_prompt")


def test_a_conversation_goes_on_by_the_previous_id_or_by_item_ids(api, model, say):
    responses, ask = api.sdk().responses, {"temperature": 0, "max_output_tokens": 16}
    say("Merhaba")
    first = responses.create(input="Selam", instructions="Kısa yaz.")
    say("ışık")
    second = responses.create(input="nasılsın", previous_response_id=first.id)
    third = responses.create(input="su", previous_response_id=second.id, **ask)
    texts = ["Selam", "Merhaba", "nasılsın", "ışık", "su"]  # the instructions do not carry over
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    assert third.output_text == model.chat(messages, temperature=0, max_tokens=16)
    assert third.usage.input_tokens == len(model.chat_prompt(messages))
    messages[1], messages[3] = {"type": "item_reference", "id": first.output[0].id}, {"id": second.output[0].id}
    assert responses.create(input=messages, **ask).output_text == third.output_text
    assert responses.retrieve(third.id) == third


def test_nothing_is_kept_with_store_false_or_after_deleting(api):
    unstored = api.ask(RESPONSES, input="Selam", max_output_tokens=2, store=False)
    deleted = api.frames(RESPONSES, input="Selam", max_output_tokens=2)[-1]["response"]
    api.sdk().responses.delete(deleted["id"])
    for response in (unstored, deleted):
        assert api.get(f"{RESPONSES}/{response['id']}").status_code == 404
        error = api.refused(RESPONSES, input="su", previous_response_id=response["id"])
        assert error["code"] == "previous_response_not_found"
        assert api.refused(RESPONSES, input=[{"id": response["output"][0]["id"]}])["code"] == "item_not_found"


def test_each_key_has_its_own_bounded_store(model, monkeypatch):
    monkeypatch.setattr("papagan_server.limits.STORED_BYTES", 10_000)
    with serving(model, api_keys=("a", "b")) as api:
        a, b = api.sdk("a").responses, api.sdk("b").responses
        theirs = b.create(input="Selam", max_output_tokens=1)
        oldest, *_, newest = [a.create(input="Selam", max_output_tokens=1) for _ in range(8)]
        assert (a.retrieve(newest.id), b.retrieve(theirs.id)) == (newest, theirs)
        for gone in (oldest, theirs):
            with pytest.raises(openai.NotFoundError):
                a.retrieve(gone.id)
            with pytest.raises(openai.BadRequestError):
                a.create(input=[{"type": "item_reference", "id": gone.output[0].id}])


def test_truncation_auto_drops_old_turns(api):
    history = [*HELLO, {"role": "assistant", "content": "bugün hava " * 20}] * 20 + HELLO
    error = api.refused(RESPONSES, input=history)
    assert (error["code"], error["param"]) == ("context_length_exceeded", "input")
    response = api.post(RESPONSES, json={"input": history, "truncation": "auto", "max_output_tokens": 16})
    assert int(response.headers[DROPPED_HEADER]) > 0 and response.json()["truncation"] == "auto"


def test_harmless_fields_are_passed_over(api):
    ask = {"input": "Selam", "temperature": 0, "max_output_tokens": 16}
    extra = {"store": True, "background": False, "tools": [{"type": "web_search"}], "reasoning": {"effort": "low"}}
    extra |= {"include": ["reasoning.encrypted_content"], "text": {"verbosity": "low"}, "previous_response_id": None}
    plain, fancy = api.ask(RESPONSES, **ask), api.ask(RESPONSES, **ask, **extra)
    assert plain["output"][0]["content"] == fancy["output"][0]["content"]


@pytest.mark.parametrize(
    ("extra", "param"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True}, "background"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"prompt": {"id": "p"}}, "prompt"),
        ({"context_management": [{"type": "compaction"}]}, "context_management"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"input": None}, "input"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0]"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input[0].content[0]"),
        ({"text": {"format": {"type": "json_schema", "schema": {"type": "kuş"}}}}, "text.format"),
    ],
)
def test_a_refusal_names_its_field(api, extra, param):
    assert api.refused(RESPONSES, **{"input": "Selam", "stream": True} | extra)["param"] == param
