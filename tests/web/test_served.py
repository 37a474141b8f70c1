"""The demo on the real server, directly and behind nginx."""

import math
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from papagan.cli import build_app
from tests import tiny
from tests.deploy.nginx import free_port, nginx, program, shipped
from tests.server.harness import COMPLETIONS, load_steered, serving, wait_for

KEY, PASSWORD = "gizli", "parola"


@pytest.fixture(scope="module")
def model(tiny_model):
    with load_steered(tiny_model) as model:
        yield model


@pytest.fixture
def direct(model, tiny_neox, tiny_tokenizer, tmp_path):
    """Two chat models and a base model."""
    other = tiny.write_model(tmp_path / "other", tiny_tokenizer, seed=1)
    with (
        load_steered(other) as second,
        load_steered(tiny_neox) as base,
        serving({"tiny": model, "other": second, "neox": base}, web=True) as api,
    ):
        yield api


@pytest.fixture
def proxied(model, tmp_path):
    """With a key and a password, under /papagan/ of an HTTPS site."""
    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert"
    subprocess.run([program("openssl"), *certificate.split()], cwd=tmp_path, check=True, capture_output=True)
    with serving(model, web=True, api_key=KEY, demo_password=PASSWORD, root_path="/papagan") as api:
        port = free_port()
        location = shipped("subpath.conf", {"127.0.0.1:8000": f"127.0.0.1:{api.port}"})
        location += "location = /favicon.ico { return 204; }"  # the site's own
        site = f"server {{ listen 127.0.0.1:{port} ssl; ssl_certificate cert; ssl_certificate_key key;\n{location}}}"
        with nginx(tmp_path, port, site):
            api.headers["Authorization"] = f"Bearer {KEY}"
            yield api, f"https://localhost:{port}/papagan"


def test_two_visitors_behind_nginx(proxied, model, visit):
    """Both are answered at once; one stops and asks again, and neither sees the other's chat."""
    api, url = proxied
    ayse, mehmet = (visit(url, ignore_https_errors=True) for _ in range(2))
    model.backend.open.clear()  # neither answer may run ahead of the other visitor
    for visitor, question in ((ayse, "Merhaba"), (mehmet, "Selam")):
        visitor.page.get_by_label("Parolayı girin").fill(PASSWORD)
        visitor.page.get_by_role("button").click()
        visitor.ready().set("temperature", 0)
        visitor.system.fill("Kısa yaz.")
        visitor.send(question)
    wait_for(lambda: api.metric("http_requests_open") == 2, 90)
    model.backend.delay = 0.5
    model.backend.open.set()
    for visitor in (ayse, mehmet):
        expect(visitor.page.locator(".speed")).to_contain_text("token/sn")  # while the answer still streams
    assert api.metric("sequences_running") == 2
    ayse.stop.click()
    wait_for(lambda: api.metric("sequences_running") == 1)
    model.backend.reset()
    mehmet.idle()
    messages = [{"role": "system", "content": "Kısa yaz."}, {"role": "user", "content": "Selam"}]
    whole = api.chat(messages, max_tokens=512)
    assert mehmet.answers.text_content() == whole["choices"][0]["message"]["content"]
    expect(mehmet.page.locator(".count")).to_have_text(f"{whole['usage']['completion_tokens']} token")

    ayse.set("max_tokens", 8)
    ayse.ask("Nasılsın?")
    expect(ayse.page.locator(".count").last).to_have_text("8 token")
    expect(ayse.questions).to_have_text(["Merhaba", "Nasılsın?"])
    expect(mehmet.questions).to_have_text(["Selam"])
    wait_for(api.idle)

    assert ayse.page.request.get(f"{url}/v1/models").status == 401
    (cookie,) = ayse.page.context.cookies()
    assert (cookie["path"], cookie["secure"], cookie["httpOnly"]) == ("/papagan", True, True)
    assert [request for request in ayse.requests if not request.startswith((url, "data:"))] == []
    assert ayse.console_errors == []
    ayse.page.get_by_role("button", name="Çıkış").click()
    expect(ayse.page.get_by_label("Parolayı girin")).to_be_visible()
    assert ayse.page.context.cookies() == []


def test_each_tab_shows_what_the_api_says(direct, model, visit):
    me = visit(f"{direct.base_url}/en").ready()
    me.set("temperature", 0)
    me.set("max_tokens", 8)
    me.ask("bugün hava çok güzel " * 35)
    expect(me.notice).to_be_empty()
    me.ask("deniz şehir kitap okul " * 35)
    expect(me.notice).to_contain_text("oldest 2 messages")
    me.ask("su " * 400)
    expect(me.notice).to_contain_text("does not fit")
    expect(me.box).to_have_value("su " * 400)
    expect(me.questions).to_have_count(2)

    me.tab("Completion")
    prompt = "bugün <b> 🦜 hava"
    me.ask(prompt)
    expect(me.open_tab.locator(".count")).to_have_text("8 tokens")
    given = me.page.locator(".token.given")
    assert "".join(given.all_text_contents()) == prompt
    scores = direct.ask(COMPLETIONS, prompt=prompt, echo=True, logprobs=5, max_tokens=0)["choices"][0]["logprobs"]
    text, logprob = next(pair for pair in scores["top_logprobs"][-1].items() if not pair[0].startswith("bytes:"))
    given.last.click()
    choice = me.card.locator("button:enabled").first
    expect(choice).to_contain_text(f"{100 * math.exp(logprob):.1f}%")
    choice.click()
    expect(me.box).to_have_value(prompt.removesuffix(scores["tokens"][-1]) + text)

    me.tab("Tokenizer")
    me.box.fill(prompt)
    ids = model.tokenizer.encode(prompt)
    expect(me.page.locator(".piece small")).to_have_text([str(token) for token in ids])
    expect(me.page.locator(".counts dd").nth(2)).to_have_text(f"{len(prompt) / len(ids):.2f}")
    expect(me.page.locator(".pieces")).to_contain_text(re.compile(r"F0.*9F.*A6.*9C", re.DOTALL))
    assert me.console_errors == []


def test_compared_answers_are_each_models_own_and_both_exports_train(direct, tiny_model, visit, tmp_path):
    me = visit(f"{direct.base_url}/en").ready()
    me.set("temperature", 0)
    me.set("max_tokens", 6)
    me.system.fill("kısa yaz")
    me.ask("Merhaba")
    me.ask("hava nasıl?")
    me.export("exportAll")
    chats = shutil.copy(me.download, tmp_path / "chats.jsonl")

    me.tab("Compare")
    me.ask("Selam")
    prompt = [{"role": "system", "content": "kısa yaz"}, {"role": "user", "content": "Selam"}]
    replies = [direct.chat(prompt, model=name, max_tokens=6) for name in ("tiny", "other")]
    assert me.answers.all_text_contents() == [reply["choices"][0]["message"]["content"] for reply in replies]
    me.press("better", 1)
    me.export("export")
    pairs = shutil.copy(me.download, tmp_path / "pairs.jsonl")

    me.page.get_by_label("Model", exact=True).select_option("neox")
    expect(me.page.get_by_role("tab", name="Chat")).to_be_disabled()

    quick_sft = ["sft", "--set=keep_skills=0", "--set=compare=false"]
    for command, data in ((quick_sft, chats), (["dpo"], pairs)):
        out = tmp_path / command[0]
        arguments = [*command, str(tiny_model), str(data), f"--out={out}", "--epochs=1", "--device=cpu"]
        result = CliRunner().invoke(build_app(arguments), arguments)
        assert result.exit_code == 0, result.output
        assert (out / "model" / "config.json").exists()
