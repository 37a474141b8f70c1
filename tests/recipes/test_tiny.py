"""`tiny` as its user runs it: from raw files to an answer over HTTP, and in the notebook."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from tests.recipes.common import ANSWERS, ran, write_inputs
from tests.server.harness import command, wait_for
from tests.train.common import column

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "train.ipynb"
OPTIONS = ["--text", "notes", "--chat", "questions.csv", "--set", "pretrain.steps=10", "--set", "eval.limit=2"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = write_inputs(tmp_path_factory.mktemp("tiny"))
    train = [sys.executable, "-m", "papagan", "train", "tiny", *OPTIONS, "--out", "run", "--json"]
    done = subprocess.run(train, cwd=folder, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert len(ran(json.loads(done.stdout))) == 11
    return folder


@pytest.mark.parametrize("export", ["model", "gguf/tiny.F16.gguf"])
def test_both_exports_give_the_answers_that_they_were_taught(home, tmp_path, export):
    if export.endswith(".gguf"):
        pytest.importorskip("llama_cpp")
    with command(tmp_path / "log", home / "run" / export) as client:
        wait_for(lambda: client.get("/health").status_code == 200, 120)
        for question, answer in ANSWERS.items():
            body = {"model": "papagan", "messages": [{"role": "user", "content": question}], "temperature": 0}
            (choice,) = client.post("/v1/chat/completions", json=body).json()["choices"]
            assert (choice["message"]["content"], choice["finish_reason"]) == (answer, "stop")


def test_the_report_and_the_card_tell_the_run(home):
    page = (home / "run/report.html").read_text(encoding="utf-8")
    for part in ("comparison", "funnel", "pretrain-curve", "sft-curve", "scores", "samples", "files"):
        assert f'id="{part}"' in page
    assert "kept 24 of 24 documents" in page
    # Learnt with a margin, so that no rounding on any processor changes an answer.
    assert column(home / "run/sft", "learnt")[-1] > 0.9 and column(home / "run/sft", "answer_loss")[-1] < 0.1
    assert "Sen kimsin?" in page
    card = (home / "run/model/README.md").read_text(encoding="utf-8")
    assert all(part in card for part in ("toy model", "### Pretraining", "questions.csv", "## Scores"))
    assert str(home) not in card


def test_the_notebook_resumes_from_a_drive_folder_and_opens_the_demo(home, tmp_path, monkeypatch, capsys):
    # Another place and other file times, as after a new mount; the session had died before the report.
    drive = shutil.copytree(home, tmp_path / "MyDrive", copy_function=shutil.copyfile)
    (drive / "run/report.html").unlink()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shown, framed, proxy = [], [], f"{port}-colab.example"
    output = SimpleNamespace(
        eval_js=lambda script: f"https://{proxy}/", serve_kernel_port_as_iframe=lambda port, height: framed.append(port)
    )
    colab = SimpleNamespace(drive=SimpleNamespace(mount=lambda place: None), output=output)
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(HTML=str, display=shown.append))

    names = {}
    try:
        for cell in json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"]:
            if cell["cell_type"] == "code":
                exec("".join(cell["source"]), names)
            if cell["id"] == "settings":
                assert (names["RECIPE"], names["OPTIONS"]) == ("tiny", OPTIONS[:4])
                names |= {"FOLDER": str(drive), "PORT": port, "OPTIONS": OPTIONS}
        headers = {"Host": proxy, "Origin": f"https://{proxy}"}
        demo = httpx.get(f"http://127.0.0.1:{port}/", headers=headers, timeout=60, trust_env=False)
    finally:
        if "server" in names:
            names["server"].terminate()
            names["server"].wait()
    assert (demo.status_code, framed) == (200, [port])
    assert "Papağan" in demo.text
    assert 'id="funnel"' in shown[0]
    assert capsys.readouterr().out.count("is up to date") == 10
