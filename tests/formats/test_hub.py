"""Fetching a model while the hub is down, fails part-way, moves on or refuses; and `pull`, `list` and `rm`."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

import gguf
import pytest
from huggingface_hub import constants, file_download
from huggingface_hub.utils import _http

from papagan.checkpoint.locate import fetch, locate
from papagan.commands import models
from papagan.encoders import Encoder
from papagan.errors import PapaganError
from papagan.formats.folder.config import to_hf
from papagan.formats.hub import download
from papagan.formats.hub.names import HubName, choose_gguf, parse_hub_name
from tests import tiny
from tests.encoders.tiny import write_embedder

CONFIG = to_hf(tiny.LLAMA)
FILES = ("config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors")
GGUFS = ("m-Q4_K_M.gguf", "m-Q4_K_S.gguf", "big/m-q8_0-00001-of-00002.gguf", "big/m-q8_0-00002-of-00002.gguf")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        hub, path = self.server, self.path.partition("?")[0]
        listing = path.startswith("/api/models")
        _, _, _, _, revision, name = (path.removeprefix("/api/models") + "/listing" * listing).split("/", 5)
        hub.asked.append(name)
        commit = revision if len(revision) == 40 else hub.refs.get(unquote(revision), "")
        status, code = hub.answer(name) or ((200, "") if listing or name in hub.files else (404, "EntryNotFound"))
        if not commit:
            status, code = 404, "RevisionNotFound"
        self.body = hub.files.get(name) or json.dumps(CONFIG | {"file": name, "commit": commit}).encode()
        if listing and status == 200:
            self.body = json.dumps(
                [{"type": "file", "path": file, "size": 1, "oid": "0"} for file in hub.files]
            ).encode()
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
    """`files` holds each file's bytes; for None, a config that names the file and its commit is served."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.refs, server.files = {"main": "a" * 40, "refs/pr/1": "c" * 40}, dict.fromkeys(FILES)
        server.asked, server.answer, server.hangs_up = [], lambda name: None, False
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        for module in (_http, file_download):  # no pauses between the library's retries
            monkeypatch.setattr(module, "time", SimpleNamespace(sleep=lambda seconds: None))
        monkeypatch.setenv("HF_TOKEN", "hf_stand_in")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def commits(folder):
    return {path.name: json.loads(path.read_bytes())["commit"] for path in folder.iterdir()}


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_cached_model_opens_with_one_request_while_the_hub_is_down_and_none_offline(hub):
    folder = fetch("me/model")
    hub.answer, hub.asked = lambda name: (503, ""), []
    assert (fetch("me/model"), hub.asked) == (folder, ["config.json"])
    constants.HF_HUB_OFFLINE = True
    assert (fetch("me/model"), hub.asked) == (folder, ["config.json"])
    with pytest.raises(PapaganError, match="HF_HUB_OFFLINE forbids"):
        fetch("me/other")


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
    hub.answer = lambda name: None if name == "config.json" else hub.refs.update(main="b" * 40)
    assert commits(fetch("me/model")) == dict.fromkeys(FILES, "a" * 40)


def test_a_revision(hub):
    assert commits(fetch("me/model@refs/pr/1")) == dict.fromkeys(FILES, "c" * 40)
    assert commits(fetch(f"me/model@{'d' * 40}")) == dict.fromkeys(FILES, "d" * 40)
    with pytest.raises(PapaganError, match="has no revision 'v9'"):
        fetch("me/model@v9")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("me/m@v1:Q4_K_M", HubName("me/m", "v1", "Q4_K_M")),
        ("me/m:dir/my model.gguf@v1", HubName("me/m", "v1", "dir/my model.gguf")),
        ("hf.co/me/m:Q8_0", HubName("me/m", None, "Q8_0")),
        ("https://huggingface.co/me/m/", HubName("me/m")),
        ("papagan-1.3b@v1", HubName("SutskeverFanBoy/papagan_1.3b", "v1")),
        *((text, None) for text in ("model", "out/m.gguf", "./a/b", "a/b/c", "/a/b", "me/m@../x")),
    ],
)
def test_names(text, name):
    assert parse_hub_name(text) == name


@pytest.mark.parametrize(
    ("kind", "file"),
    [("f16", "m.F16.gguf"), ("Q4_0", "m_q4_0.gguf"), ("Q6_K", "m-Q6_K.gguf"), ("Q2_K", "m-Q2_K-imat.gguf")],
)
def test_a_type_is_a_whole_word_of_the_files_name(kind, file):
    others = ["m-BF16.gguf", "mmproj-F16.gguf", "m-Q4_0_4_4.gguf", "m-Q6_K_L.gguf", "m-IQ2_K.gguf", "m-F16.md"]
    assert choose_gguf(HubName("me/m", gguf=kind), [*others, file]) == file


def test_a_gguf_by_its_type_also_offline(hub):
    hub.files = dict.fromkeys(GGUFS)
    assert fetch("me/model").name == "m-Q4_K_M.gguf"
    first = fetch("me/model:Q8_0")
    assert {f"big/{path.name}" for path in first.parent.iterdir()} == set(GGUFS[2:])
    with pytest.raises(PapaganError, match=r"no Q2_K file.*m-Q4_K_S\.gguf"):
        fetch("me/model:Q2_K")
    constants.HF_HUB_OFFLINE = True
    assert fetch("me/model:q8_0") == first


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"model_type": "gemma3"}, "gemma3"), ({"quantization_config": {"bits": 4}}, "quantization_config")],
)
def test_the_architecture_is_checked_before_the_weights_are_fetched(hub, changes, message):
    hub.files["config.json"] = json.dumps(CONFIG | changes).encode()
    with pytest.raises(PapaganError, match=f"me/model cannot be run.*{message}"):
        fetch("me/model")
    assert "model.safetensors" not in hub.asked


def test_without_llama_cpp_a_gguf_that_needs_it_is_not_fetched(hub, tmp_path, monkeypatch):
    for architecture in ("gemma3", "qwen3"):
        writer = gguf.GGUFWriter(tmp_path / architecture, architecture)
        writer.add_string("x" * ord("a"), "the length of this key reads as a letter")
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        hub.files[f"{architecture}.gguf"] = (tmp_path / architecture).read_bytes()
    monkeypatch.setattr(download, "find_spec", lambda name: None)
    with pytest.raises(PapaganError, match=r"is a gemma3 model, and was not fetched.*papagan\[gguf\]"):
        fetch("me/model:gemma3.gguf")
    assert hub.asked == ["gemma3.gguf"] and not list(tmp_path.glob("cache/**/*.gguf"))
    ours = fetch("me/model:qwen3.gguf")
    constants.HF_HUB_OFFLINE = True
    assert fetch("me/model:qwen3.gguf") == ours
    with pytest.raises(PapaganError, match="HF_HUB_OFFLINE forbids"):
        fetch("me/model:gemma3.gguf")
    constants.HF_HUB_OFFLINE = False
    monkeypatch.setattr(download, "find_spec", lambda name: object())
    assert fetch("me/model:gemma3.gguf").read_bytes() == hub.files["gemma3.gguf"]


def test_a_description_comes_without_weights_and_weights_come_with_progress(hub):
    hub.files |= {"model.safetensors": bytes(11_000_000), "additional_chat_templates/tools.jinja": None}
    assert (locate("me/model", weights=False) / "additional_chat_templates" / "tools.jinja").exists()
    assert "model.safetensors" not in hub.asked
    seen = []
    fetch("me/model", lambda *told: seen.append(told))
    assert [seen[0], seen[-1]] == [("model.safetensors", done, 11_000_000) for done in (0, 11_000_000)]


def test_an_encoder_comes_with_its_modules(hub, tmp_path):
    hub.files = files_of(write_embedder(tmp_path / "encoder"))
    with Encoder("me/encoder") as encoder:
        assert files_of(encoder.path) == hub.files


def test_a_download_that_breaks_off_blames_the_network(hub):
    hub.hangs_up = True
    with pytest.raises(PapaganError, match=r"The network failed while fetching config\.json of me/model"):
        fetch("me/model")


@pytest.mark.parametrize(
    ("answer", "token", "message"),
    [
        ((401, "GatedRepo"), False, "Accept its terms"),
        ((401, ""), True, "refused your token"),
        ((403, ""), True, "refused your token"),
        ((401, "RepoNotFound"), False, "Check the name; if it is private, set HF_TOKEN"),
        ((404, "RepoNotFound"), True, "no model on the hub"),
        ((404, "EntryNotFound"), True, "for a GGUF, write me/model:FILE.gguf"),
        ((429, ""), True, "status 429. Try again later"),
    ],
)
def test_a_refusal_names_the_fault(hub, monkeypatch, answer, token, message):
    hub.answer = lambda name: answer
    if not token:
        monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(PapaganError, match=message):
        fetch("me/model")


def test_a_hub_that_cannot_be_reached_blames_the_network(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(PapaganError, match="Check the network"):
        fetch("me/model")


def test_pull_list_and_rm(hub, tiny_model, capsys):
    def listed():
        capsys.readouterr()
        models.list_models(as_json=True)
        return {each["name"]: each["kind"] for each in json.loads(capsys.readouterr().out)}

    assert listed() == {}
    hub.files = files_of(tiny_model) | dict.fromkeys(GGUFS)
    models.pull(["me/model", "me/model@refs/pr/1", "me/model:Q8_0", "me/model:Q4_K_S", "fork/model"])
    locate("me/half", weights=False)
    folders = dict.fromkeys(["me/model", "me/model@refs/pr/1", "fork/model"], "chat")
    assert listed() == folders | {f"me/model:{file}": "gguf" for file in GGUFS[1:3]}
    models.remove(["me/model:q8_0", "me/model@refs/pr/1"])
    assert list(listed()) == ["fork/model", "me/model", "me/model:m-Q4_K_S.gguf"]
    assert files_of(tiny_model).items() <= files_of(locate("me/model")).items()
    for name in ("me/model:Q8_0", "me/model:x.gguf", "me/other", "mini", str(tiny_model)):
        with pytest.raises(PapaganError):
            models.remove([name])
    models.remove(["me/model"])
    models.list_models()
    assert "fork/model  chat" in capsys.readouterr().out
    assert list(listed()) == ["fork/model"]
