"""The demo on the real server, directly and behind nginx."""

import math
import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.deploy.nginx import free_port, nginx, program, shipped
from tests.server.conftest import _load_steered
from tests.server.harness import COMPLETIONS, serving, wait_for

KEY = "gizli"


@pytest.fixture(scope="module")
def model(tiny_model):
    with _load_steered(tiny_model) as model:
        yield model


@pytest.fixture(scope="module")
def direct(model):
    with serving(model, web=True) as api:
        yield api


@pytest.fixture
def proxied(model, tmp_path):
    """With a key, under /papagan/ of an HTTPS site."""
    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert"
    subprocess.run([program("openssl"), *certificate.split()], cwd=tmp_path, check=True, capture_output=True)
    with serving(model, web=True, api_key=KEY, root_path="/papagan") as api:
        port = free_port()
        location = shipped("subpath.conf", {"127.0.0.1:8000": f"127.0.0.1:{api.port}"})
        location += "location = /favicon.ico { return 204; }"  # the site's own
        site = f"server {{ listen 127.0.0.1:{port} ssl; ssl_certificate cert; ssl_certificate_key key;\n{location}}}"
        with nginx(tmp_path, port, site):
            api.headers["Authorization"] = f"Bearer {KEY}"
            yield api, f"https://localhost:{port}/papagan"


def two_visitors(api, model, ayse, mehmet):
    """Both are answered at once; one stops and asks again, and neither sees the other's chat."""
    model.backend.open.clear()  # neither answer may run ahead of the other visitor
    for visitor, question in ((ayse, "Merhaba"), (mehmet, "Selam")):
        visitor.set("temperature", 0)
        visitor.send(question)
    wait_for(lambda: api.metric("http_requests_open") == 2, 90)
    model.backend.delay = 0.5
    model.backend.open.set()
    for visitor in (ayse, mehmet):
        expect(visitor.page.locator(".figures b")).to_contain_text("token/sn")  # while the answer still streams
    assert api.metric("sequences_running") == 2
    ayse.stop.click()
    wait_for(lambda: api.metric("sequences_running") == 1)
    model.backend.reset()
    mehmet.idle()
    whole = api.chat([{"role": "user", "content": "Selam"}], max_tokens=512)
    expect(mehmet.page.locator(".figures")).to_contain_text(f"{whole['usage']['completion_tokens']} token")

    ayse.set("max_tokens", 8)
    ayse.ask("Nasılsın?")
    expect(ayse.page.locator(".figures").last).to_contain_text("8 token")
    expect(ayse.questions).to_have_text(["Merhaba", "Nasılsın?"])
    expect(mehmet.questions).to_have_text(["Selam"])
    wait_for(api.idle)


def test_two_visitors(direct, model, visit):
    ayse, mehmet = (visit(str(direct.base_url)).ready() for _ in range(2))
    two_visitors(direct, model, ayse, mehmet)
    assert ayse.faults == mehmet.faults == []


def test_two_visitors_behind_nginx(proxied, model, visit):
    api, url = proxied
    visitors = [visit(url, ignore_https_errors=True) for _ in range(2)]
    for visitor in visitors:
        visitor.page.get_by_label("API anahtarını").fill(KEY)
        visitor.page.get_by_role("button").click()
        visitor.ready()
    two_visitors(api, model, *visitors)
    ayse = visitors[0]
    ayse.page.get_by_role("link", name="English").click()
    ayse.ready().ask("Hello")
    (cookie,) = ayse.page.context.cookies()
    assert (cookie["path"], cookie["secure"], cookie["httpOnly"]) == ("/papagan", True, True)
    assert [request for request in ayse.requests if not request.startswith((url, "data:"))] == []
    assert ayse.faults == []


def test_a_long_chat_says_what_was_dropped_and_a_long_question_comes_back(direct, visit):
    me = visit(str(direct.base_url)).ready()
    me.set("max_tokens", 8)
    me.ask("bugün hava çok güzel " * 35)
    expect(me.notice).to_have_count(0)
    me.ask("deniz şehir kitap okul " * 35)
    expect(me.notice).to_contain_text("en eski 2 mesajı")
    me.send("su " * 400)
    expect(me.notice).to_contain_text("bağlamına sığmıyor")
    expect(me.box).to_have_value("su " * 400)
    expect(me.questions).to_have_count(2)


def test_completion_and_tokenizer_show_what_the_api_says(direct, model, visit):
    me = visit(f"{direct.base_url}/en").ready()
    me.tab("Completion")
    me.set("temperature", 0)
    me.set("max_tokens", 8)
    prompt = "bugün <b> 🦜 hava"
    me.page.locator("#prompt textarea").fill(prompt)
    me.page.get_by_role("button", name="Continue").click()
    expect(me.page.locator("#completion-notice")).to_contain_text("8 tokens")
    expect(me.page.locator("#prompt .submit-button")).to_be_visible()
    given = me.page.locator(".token.given")
    assert "".join(given.evaluate_all("tokens => tokens.map(token => token.dataset.text)")) == prompt

    scores = direct.ask(COMPLETIONS, prompt=prompt, echo=True, logprobs=5, max_tokens=0)["choices"][0]["logprobs"]
    text, logprob = next(pair for pair in scores["top_logprobs"][-1].items() if not pair[0].startswith("bytes:"))
    given.last.hover()
    choice = given.last.locator("button:enabled").first
    expect(choice).to_contain_text(f"{100 * math.exp(logprob):.1f}%")
    choice.click()
    expect(me.page.locator("#prompt textarea")).to_have_value(prompt.removesuffix(scores["tokens"][-1]) + text)

    me.tab("Tokenizer")
    me.page.locator("#text textarea").fill(prompt)
    ids = model.tokenizer.encode(prompt)
    expect(me.page.locator(".piece small")).to_have_text([str(token) for token in ids])
    expect(me.page.locator(".counts dd").nth(2)).to_have_text(f"{len(prompt) / len(ids):.2f}")
    expect(me.page.locator(".pieces")).to_contain_text(re.compile(r"F0.*9F.*A6.*9C", re.DOTALL))
    assert me.faults == []
