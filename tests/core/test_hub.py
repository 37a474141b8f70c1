"""Fetching a model while the hub is down, fails part-way, moves on or refuses."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, file_download
from huggingface_hub.utils import _http

from papagan.checkpoint.locate import fetch
from papagan.errors import PapaganError

FILES = ("config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        hub = self.server
        _, _, _, _, revision, name = self.path.split("/", 5)
        hub.asked.append(name)
        commit = hub.main if revision == "main" else revision
        status, code = hub.answer(name) or ((200, "") if name in FILES else (404, "EntryNotFound"))
        self.body = f"{name} at {commit}".encode()
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(self.body).hexdigest())
        self.send_header("Content-Length", len(self.body))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        if not self.server.hangs_up:
            self.wfile.write(self.body)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.main, server.asked, server.answer, server.hangs_up = "a" * 40, [], lambda name: None, False
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        for module in (_http, file_download):  # no pauses between the library's retries
            monkeypatch.setattr(module, "time", SimpleNamespace(sleep=lambda seconds: None))
        monkeypatch.setenv("HF_TOKEN", "hf_stand_in")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_cached_model_opens_with_one_request_while_the_hub_is_down_and_none_offline(hub):
    folder = fetch("me/model")
    hub.answer, hub.asked = lambda name: (503, ""), []
    assert (fetch("me/model"), hub.asked) == (folder, ["config.json"])
    constants.HF_HUB_OFFLINE = True
    assert (fetch("me/model"), hub.asked) == (folder, ["config.json"])


def test_an_outage_does_not_pass_for_a_model_without_a_template(hub):
    hub.answer = lambda name: name == "chat_template.jinja" and (503, "")
    with pytest.raises(PapaganError, match="the hub did not answer"):
        fetch("me/model")
    hub.answer = lambda name: None
    assert (fetch("me/model") / "chat_template.jinja").exists()


def test_a_mirrors_bare_404_is_no_outage(hub):
    hub.answer = lambda name: name not in FILES and (404, "")
    assert {path.name for path in fetch("me/model").iterdir()} == set(FILES)


def test_all_files_come_from_one_commit(hub):
    hub.answer = lambda name: None if name == "config.json" else setattr(hub, "main", "b" * 40)
    found = {path.name: path.read_text(encoding="utf-8") for path in fetch("me/model").iterdir()}
    assert found == {name: f"{name} at {'a' * 40}" for name in FILES}


def test_a_download_that_breaks_off_gets_one_line(hub):
    hub.hangs_up = True
    with pytest.raises(PapaganError, match=r"Could not fetch config\.json of me/model"):
        fetch("me/model")


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((401, "GatedRepo"), "Accept its terms"),
        ((401, ""), "Check the name and HF_TOKEN"),
        ((404, "RepoNotFound"), "no model on the hub"),
        ((404, "EntryNotFound"), "for a GGUF, write me/model:FILE.gguf"),
    ],
)
def test_a_refusal_says_what_to_do(hub, answer, message):
    hub.answer = lambda name: answer
    with pytest.raises(PapaganError, match=message):
        fetch("me/model")
