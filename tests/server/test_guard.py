import json
import logging

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from papagan_server import limits
from papagan_server.protocols.anthropic import MessagesBody
from papagan_server.protocols.chat import ChatBody
from papagan_server.protocols.completions import CompletionBody
from papagan_server.protocols.responses import ResponseBody
from tests.server.harness import CHAT, COMPLETIONS, HELLO, MESSAGES, RESPONSES, error_of, serving, wait_for

KEY = "gizli-anahtar"


def test_a_key_guards_everything_but_health(model):
    with serving(model, api_key=KEY) as api:
        assert api.get("/health").status_code == 200
        for wrong in ({}, {"Authorization": "Bearer"}, {"Authorization": f"Bearer {KEY}x".encode() + b"\xfd"}):
            for path in (
                CHAT,
                COMPLETIONS,
                RESPONSES,
                MESSAGES,
                "/v1/embeddings",
                "/tokenize",
                "/detokenize",
                "/%761/completions",
            ):
                assert error_of(api.post(path, json={}, headers=wrong), 401)["code"] == "invalid_api_key"
            for path in ("/v1/models", "/v1/models/papagan", "/tokenizer_info", "/metrics"):
                error_of(api.get(path, headers=wrong), 401)
        with pytest.raises(openai.AuthenticationError):
            api.sdk("yanlis").models.list()
        assert api.sdk(KEY).models.list().data[0].id == "tiny"
        foreign = {"Host": "llm.example", "Origin": "https://other.example"}
        assert api.get("/v1/models", headers=foreign | {"Authorization": f"bearer {KEY}"}).status_code == 200
        # The demo's cookie must not work for another site's pages.
        assert error_of(api.get("/config", headers=foreign), 403)["code"] == "origin_not_allowed"


@pytest.mark.parametrize(
    ("headers", "option"),
    [
        ({"Host": "other.example"}, "--allow-host"),
        ({"Host": "localhost.other.example:8000"}, "--allow-host"),
        ({"Host": "[broken"}, "--allow-host"),
        ({"X-Forwarded-Host": "other.example"}, "--allow-host"),
        ({"Origin": "https://other.example"}, "--allow-origin"),
        ({"Origin": "http://localhost:3000"}, "--allow-origin"),
        ({"Origin": "null"}, "--allow-origin"),
    ],
)
def test_without_a_key_foreigners_are_told_which_option_lets_them_in(api, headers, option):
    for path in ("/v1/models", "/", "/metrics"):
        assert option in error_of(api.get(path, headers=headers), 403)["message"]
    assert api.get("/health", headers=headers).status_code == 200


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9000", "[::1]:8000", "127.0.0.1:1"])
def test_loopback_names_and_their_own_pages_are_let_in(api, host):
    assert api.get("/v1/models", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


def test_allowed_hosts_and_origins_get_in_with_cors(model):
    site = "https://app.example"
    with serving(model, host="0.0.0.0", allow_hosts=("LLM.example:80", "*.lan"), allow_origins=(site,)) as api:
        statuses = [api.get("/v1/models", headers={"Host": h}).status_code for h in ("llm.example:8", "a.lan", "lan")]
        assert statuses == [200, 200, 403]
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        assert api.options(CHAT, headers={"Origin": site} | asking).headers["access-control-allow-origin"] == site
        refusal = api.post(CHAT, json={}, headers={"Origin": site})
        assert (refusal.status_code, refusal.headers["access-control-allow-origin"]) == (400, site)
        error_of(api.get("/v1/models", headers={"Origin": "https://other.example"}), 403)


def test_a_root_path_may_be_passed_on_or_taken_off_and_the_key_holds_either_way(model):
    with serving(model, root_path="/kus", api_key=KEY) as api:
        for path in ("/v1/models", "/kus/v1/models"):
            error_of(api.get(path), 401)
            assert api.get(path, headers={"Authorization": f"Bearer {KEY}"}).status_code == 200
        assert api.get("/kus").headers["location"] == "/kus/"


def test_a_large_body_is_refused_with_or_without_its_length(api):
    body = json.dumps({"messages": [{"role": "user", "content": "a" * limits.BODY_BYTES}]}).encode()
    for content in (body, iter([body[:1000], body[1000:]])):
        assert "2,097,152 bytes" in error_of(api.post(CHAT, content=content), 413)["message"]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b'{"prompt": ',
        b"[]",
        b'{"temperature": NaN}',
        b'{"temperature": 1e999}',
        '{"prompt": "ışık"}'.encode("cp1254"),
        b"[" * 100_000,
        b'["\\ud83d",' + b"[" * 100_000,
        b'{"seed": ' + b"9" * 5000 + b"}",
        b'{"response_format": {"type": "json_schema", "schema": {"maximum": 1e999}}}',
    ],
    ids=lambda body: repr(body[:20]),
)
def test_a_broken_body_is_a_400(api, body):
    assert error_of(api.post(COMPLETIONS, content=body), 400)["type"] == "invalid_request_error"


def test_a_bom_a_form_content_type_and_half_a_surrogate_pair_are_taken(api):
    body = b'\xef\xbb\xbf{"prompt": "Selam \\ud83d \\ud83e\\udd9c \\\\ud83d", "echo": true, "max_tokens": 0}'
    response = api.post(COMPLETIONS, content=body, headers={"Content-Type": "application/x-www-form-urlencoded"})
    assert response.json()["choices"][0]["text"] == "Selam \ufffd 🦜 \\ud83d"


def test_an_offer_of_http2_is_passed_over(api):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
    for _ in range(2):
        assert api.post(CHAT, json={"messages": HELLO, "max_tokens": 1}, headers=offer).status_code == 200


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["type", "7", "role", "schema"]), inner)
    ),
    max_leaves=4,
)


@pytest.mark.parametrize(
    ("path", "kind"),
    [(CHAT, ChatBody), (COMPLETIONS, CompletionBody), (RESPONSES, ResponseBody), (MESSAGES, MessagesBody)],
)
@settings(max_examples=80)
@given(data=st.data())
def test_any_value_in_any_field_is_served_or_refused(api, path, kind, data):
    good = {"prompt": "Selam"} if path == COMPLETIONS else {"messages": HELLO, "input": "Selam"}
    name = data.draw(st.sampled_from(sorted(kind.model_fields)))
    body = good | {"max_tokens": 2, "max_output_tokens": 2, name: data.draw(JSON)}
    response = api.post(path, json=body)
    assert response.status_code == 200 or error_of(response, 404 if response.status_code == 404 else 400)["param"]


def test_wrong_paths_and_methods_get_the_envelope(api):
    for path in ("/v1/moderations", "/chat/completions", "/"):
        assert "ends in /v1" in error_of(api.post(path, json={}), 404)["message"]
    response = api.get(CHAT)
    error_of(response, 405)
    assert response.headers["allow"] == "POST"


def test_the_model_answers_to_its_names_and_lists_them_for_any_other(model):
    with serving(model, names=("team/kus", "gpt-4o")) as api:
        assert [api.chat(model=name)["model"] for name in ("gpt-4o", "papagan", None)] == ["gpt-4o", *["team/kus"] * 2]
        error = api.refused(CHAT, 404, model="llama", messages=HELLO)
        assert error["code"] == "model_not_found" and "team/kus, gpt-4o, papagan" in error["message"]
        card = api.sdk().models.retrieve("team/kus")
        assert (card.context_length, card.chat, card.defaults["top_k"]) == (256, True, 40)
        error_of(api.get("/v1/models/llama"), 404)


def test_requests_have_ids_and_the_log_has_no_text(api, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "papagan_server")
    messages = [{"role": "user", "content": "MAVİ-42"}]
    api.post(f"{CHAT}?q=MAVİ-42", json={"messages": messages, "max_tokens": 1}, headers={"X-Request-Id": "mine-1"})
    api.post("/v1/MAVİ-42", json={"messages": "MAVİ-42"})
    monkeypatch.setattr("papagan_server.protocols.chat.ChatBody.neutral", lambda _: 1 / 0)
    failed = api.post(CHAT, json={"messages": messages}, headers={"X-Request-Id": "not usable"})
    error_of(failed, 500)
    wait_for(lambda: f"{failed.headers['x-request-id']} 127.0.0.1 {CHAT} 500" in caplog.text)
    assert f"mine-1 127.0.0.1 {CHAT} 200" in caplog.text and "ZeroDivisionError" in caplog.text
    assert not [record for record in caplog.records if record.name != "httpx" and "MAV" in record.getMessage()]


def test_the_openapi_document_is_whole(api):
    response = api.get("/openapi.json")
    document = response.json()
    assert {CHAT, COMPLETIONS, RESPONSES, "/tokenize", "/health"} <= set(document["paths"])
    named = {part.split('"')[0] for part in response.text.split("#/components/schemas/")[1:]}
    assert "ChatBody" in named and named <= set(document["components"]["schemas"])
