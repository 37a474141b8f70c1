import re

import httpx
import pytest

from tests.server.harness import wait_for

CHAT = "/demo/en/chat"
QUESTION = {"visitor": "0" * 32, "messages": [{"role": "user", "content": "Selam"}]}


@pytest.fixture
def client(script):
    with httpx.Client(base_url=script.url, trust_env=False, timeout=60) as client:
        yield client


def test_of_all_gradios_routes_only_the_page_and_its_files_answer(script, client):
    routes = script.app.routes[-1].app.gradio.routes[-1].app.openapi()["paths"]
    assert {"/gradio_api/upload", "/gradio_api/file={path_or_url}", "/gradio_api/queue/join"} < set(routes)
    answering = {
        (method, path)
        for path, methods in routes.items()
        for method in methods
        if "content-security-policy" in client.request(method, re.sub(r"{.*?}", "x", path), json={}).headers
    }
    page = {"/", "/en", "/config", "/theme.css", "/favicon.ico", "/assets/{path}", "/static/{path}"}
    assert {path for _, path in answering} == page
    assert {method for method, _ in answering} <= {"get", "head"}
    assert client.get("/static/..%2f..%2f..%2froutes.py").status_code in (403, 404)
    for path in ("/config?deep_link=x", "/demo/de/status", "/demo/tr/none.js", "/demo/tr/..%2ftr.toml"):
        assert client.get(path).status_code == 404


def test_no_event_needs_gradios_queue_and_it_never_starts(script, client):
    assert not any(event["backend_fn"] for event in client.get("/config").json()["dependencies"])
    assert not script.app.routes[-1].app.gradio.routes[-1].app.get_blocks().is_running


def test_other_sites_can_neither_post_nor_read(client):
    assert client.post(CHAT, content="{}").status_code == 415
    headers = {"Origin": "http://localhost:1", "Access-Control-Request-Method": "POST"}
    for reply in (client.get("/config", headers=headers), client.options(CHAT, headers=headers)):
        assert "access-control-allow-origin" not in reply.headers


def test_the_page_is_no_way_to_the_rest_of_the_api(script, client):
    more = {"n": 128, "cache_salt": "theirs", "tools": [], "settings": {"n": 128, "max_tokens": 1e9, "top_k": 2.2}}
    assert client.post(CHAT, json=QUESTION | more).text.endswith('{"done": true}\n')
    (sent,) = script.requests
    assert not {"n", "tools"} & set(sent)
    assert (sent["cache_salt"], sent["max_tokens"], sent["top_k"]) == ("demo-" + "0" * 32, 4096, 2)


def test_a_bad_body_never_reaches_the_api(script, client):
    for body in (b"{", b"[" * 100_000, b"\xff", b"[]", b'{"visitor": "", "messages": []}'):
        assert client.post(CHAT, content=body, headers={"Content-Type": "application/json"}).status_code == 400
    assert client.post(CHAT, json=QUESTION | {"settings": {"top_k": "nan"}}).status_code == 400
    assert client.post(CHAT, json=QUESTION | {"messages": QUESTION["messages"] * 1001}).status_code == 413
    assert script.requests == []


def test_fifty_visitors_are_answered_at_once_and_leaving_hangs_up(script, client):
    script.held = True
    replies = [client.send(client.build_request("POST", CHAT, json=QUESTION), stream=True) for _ in range(50)]
    wait_for(lambda: script.streams == 50)
    for reply in replies:
        reply.close()
    wait_for(lambda: script.streams == 0)


@pytest.mark.parametrize(
    ("path", "wanted", "lands"),
    [("/", "en-US,en;q=0.9", "/en"), ("/", "en-US, TR;q=0.5", "/"), ("/?lang=tr", "en", "/"), ("/en", "tr", "/en")],
)
def test_the_language_follows_the_browser_until_one_is_chosen(client, path, wanted, lands):
    assert client.get(path, headers={"Accept-Language": wanted}, follow_redirects=True).url.path == lands
