"""Our GGUFs in llama.cpp's own programs, and in Ollama."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

import papagan
from papagan_training.convert.export import convert
from papagan_training.convert.settings import ConvertSettings
from tests import tiny

pytest.importorskip("llama_cpp")

CHAT = [
    {"role": "system", "content": "Kısa yaz."},
    {"role": "user", "content": " Merhaba"},
    {"role": "assistant", "content": "Selam!"},
    {"role": "user", "content": "İki\nsatır 🦜"},
]
CHATML = (
    "{{ bos_token }}"
    "{% if messages[0].role != 'system' %}<|reserved3|>system\nSen {\"bir\"} papağansın.</s>\n{% endif %}"
    "{% for m in messages %}<|reserved3|>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}<|reserved3|>assistant\n"
)


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny_tokenizer):
    """Its head favours whole words, so that its answers are text that programs can print."""
    from papagan.checkpoint.folder import load_model
    from papagan.formats.assets import read_assets
    from papagan.formats.folder.writer import save_model

    root = tmp_path_factory.mktemp("programs")
    start = tiny.write_model(root / "start", tiny_tokenizer, tied=False)
    model, assets = load_model(start), read_assets(start)
    model.head.weight.data[:276] = 0
    save_model(root / "model", model.config, model.state_dict(), assets)
    return root / "model"


@pytest.fixture(scope="module")
def exported(folder):
    return convert(folder, folder.with_suffix(".gguf")).out


@pytest.fixture(scope="module")
def ours(folder):
    with papagan.load(folder, dtype="float32") as model:
        yield model


def test_llama_server_makes_our_prompt_and_gives_our_answer(exported, ours):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program("llama-server"), "-m", exported, "--port", str(port), "-t", "1", "--offline"]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=httpx.HTTPTransport(retries=7), timeout=60)
    try:
        while client.get("/health").status_code != 200:
            time.sleep(0.1)
        text = client.post("/apply-template", json={"messages": CHAT}).json()["prompt"]
        assert client.post("/tokenize", json={"content": text, "add_special": True}).json()[
            "tokens"
        ] == ours.chat_prompt(CHAT)
        reply = client.post("/v1/chat/completions", json={"messages": CHAT, "temperature": 0, "max_tokens": 12}).json()
        assert reply["usage"]["prompt_tokens"] == len(ours.chat_prompt(CHAT))
        assert (
            reply["choices"][0]["message"]["content"].strip() == ours.chat(CHAT, temperature=0, max_tokens=12).strip()
        )
        settings = client.get("/props").json()["default_generation_settings"]["params"]
        assert [settings[name] for name in ("temperature", "top_k", "top_p", "min_p")] == pytest.approx([0.7, 40, 1, 0])
    finally:
        server.kill()
        server.wait()


def test_llama_cli_gives_our_answer(exported, ours):
    options = ["-p", "Merhaba, nasılsın?", "--single-turn", "--temp", "0", "-n", "12", "-t", "1", "--offline"]
    done = subprocess.run([program("llama-cli"), "-m", exported, *options], capture_output=True, input=b"", check=True)
    answer = ours.chat("Merhaba, nasılsın?", temperature=0, max_tokens=12).strip()
    assert len(answer) > 12
    assert answer in done.stdout.decode()


def test_llama_quantize_accepts_our_f16(exported, tmp_path, ours):
    command = [program("llama-quantize"), exported, tmp_path / "q.gguf", "Q8_0", "1"]
    subprocess.run(command, capture_output=True, check=True)
    with papagan.load(tmp_path / "q.gguf", threads=1) as small:
        assert small.chat_prompt(CHAT) == ours.chat_prompt(CHAT)
        assert small.score("Bugün hava çok güzel.") == pytest.approx(ours.score("Bugün hava çok güzel."), rel=0.02)


@pytest.mark.parametrize("template", ["papagan", "chatml"])
def test_ollama_makes_our_prompt_from_the_modelfile(folder, tmp_path, template):
    """Ollama runs in a network namespace of its own, where it can reach nothing."""
    program("ollama"), program("ip")
    if subprocess.run([program("unshare"), "-rn", "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace")
    (tmp_path / "chatml").write_text(CHATML, encoding="utf-8")
    named = template if template == "papagan" else str(tmp_path / template)
    report = convert(folder, tmp_path / "my model.gguf", ConvertSettings(chat_template=named))
    chats = [CHAT, CHAT[1:2]]
    command = ["unshare", "-rn", sys.executable, Path(__file__).with_name("ask_ollama.py"), report.modelfile]
    environment = os.environ | {"HOME": str(tmp_path), "OLLAMA_NO_CLOUD": "1"}
    done = subprocess.run(
        command, input=json.dumps(chats), text=True, stdout=subprocess.PIPE, env=environment, check=True
    )
    with papagan.load(report.out, threads=1) as ours:
        for chat, reply in zip(chats, json.loads(done.stdout), strict=True):
            assert reply["prompt_eval_count"] == len(ours.chat_prompt(chat))
            assert reply["message"]["content"].strip() == ours.chat(chat, temperature=0, max_tokens=8).strip()
