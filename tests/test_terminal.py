import subprocess
import sys

import pytest

import papagan
from papagan.terminal import _CONTROL_CHARACTERS
from papagan.text.messages import Message


def run(*arguments, typed="", errors="strict"):
    command = [sys.executable, "-m", "papagan", *map(str, arguments)]
    return subprocess.run(command, input=typed, capture_output=True, encoding="utf-8", errors=errors, timeout=200)


def test_a_conversation_keeps_its_history_survives_a_long_question_and_starts_again(tiny_model):
    typed = "Selam\n\nnasılsın\n" + "🦜" * 100 + "\n/new\n/help\n/nwe\nSelam\n/quit\nunread\n"
    done = run("chat", tiny_model, "--temperature", 0, "--max-tokens", 6, "--threads", 1, "--no-drafts", typed=typed)
    with papagan.load(tiny_model) as model:
        first = model.chat("Selam", temperature=0, max_tokens=6)
        history = [Message("user", "Selam"), Message("assistant", first), Message("user", "nasılsın")]
        second = model.chat(history, temperature=0, max_tokens=6)
    assert done.stdout == _CONTROL_CHARACTERS.sub("", f"{first}\n{second}\n{first}\n")
    assert (done.returncode, "maximum context length is 256" in done.stderr) == (0, True)
    assert (done.stderr.count("start again"), done.stderr.count("tokens a second")) == (2, 3)
    assert "There is no command /nwe" in done.stderr


@pytest.mark.parametrize("reading", ["utf-8:strict", "utf-8:surrogateescape"])  # tr_TR.UTF-8, and C.UTF-8
def test_a_line_in_another_encoding_is_refused_and_the_next_answered(tiny_model, monkeypatch, reading):
    monkeypatch.setenv("PYTHONIOENCODING", reading)
    typed = "nasılsın\nSelam\n".encode("cp1254").decode(errors="surrogateescape")
    done = run("chat", tiny_model, "--temperature", 0, "--max-tokens", 6, typed=typed, errors="surrogateescape")
    with papagan.load(tiny_model) as model:
        assert done.stdout == _CONTROL_CHARACTERS.sub("", model.chat("Selam", temperature=0, max_tokens=6)) + "\n"
    assert (done.returncode, done.stderr.count("Error: The line is not in the locale's encoding")) == (0, 1)


def test_instructions_in_another_encoding_are_refused(tiny_model):
    done = run("chat", tiny_model, "--system", "Kısa yaz".encode("cp1254").decode(errors="surrogateescape"))
    assert (done.returncode, done.stderr.startswith("Error: --system is not in the locale's encoding")) == (1, True)


def test_a_mistyped_model_gets_one_line(tmp_path):
    done = run("chat", tmp_path / "nothing")
    assert done.returncode == 1
    assert done.stderr.startswith("Error: There is no model at") and done.stderr.count("\n") == 1


def test_help_imports_nothing_heavy():
    code = (
        "import sys, papagan.cli as c; c.build_app([]); print({'torch', 'gradio', 'fastapi', 'numpy'} & {*sys.modules})"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
