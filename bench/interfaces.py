"""The same GGUF through `papagan.load`, `papagan chat` and `papagan eval`, on our kernels and on llama.cpp's."""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from load import Load, make_prompt
from tables import COMPARISON, alternate, comparison, table

import papagan
from papagan.api import Model

BACKENDS = ("native", "llamacpp")
PEER = "ourselves on llama.cpp"


def in_python(model: Model, load: Load) -> float:
    settings = {"max_tokens": load.tokens, "temperature": 0, "ignore_eos": True}
    requests = [model.request(model.text_prompt(make_prompt(load.words)), **settings) for _ in range(load.clients)]
    start = time.perf_counter()
    model.run(requests)
    return load.clients * load.tokens / (time.perf_counter() - start)


def command(arguments: list[object], backend: str, words: int, text: str = "") -> float:
    """Tokens a second over the whole command, its start included."""
    start = time.perf_counter()
    line = [sys.executable, "-m", "papagan", *map(str, arguments), "--backend", backend]
    subprocess.run(line, input=text, text=True, capture_output=True, check=True)
    return words / (time.perf_counter() - start)


def run(gguf: Path, options: argparse.Namespace) -> str:
    rows = []

    def compare(case: str, sides: list) -> None:
        mine, theirs = alternate(sides, options.runs)
        rows.append(comparison(case, mine, PEER, theirs))

    with papagan.load(gguf, drafts=False) as ours, papagan.load(gguf, backend="llamacpp", drafts=False) as peer:
        for load in (Load(1, 16, 48), Load(8, 24, 40)):
            compare(f"`papagan.load`, {load}", [partial(in_python, model, load) for model in (ours, peer)])
    chat = ["chat", gguf, "--max-tokens", 48, "--temperature", 0, "--no-drafts"]
    compare("`papagan chat`, 500 + 48", [partial(command, chat, name, 48, make_prompt(500)) for name in BACKENDS])
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "text.txt")
        text.write_text(make_prompt(1000), encoding="utf-8")
        score = ["eval", gguf, "--task", "perplexity", "--text", text]
        compare("`papagan eval`, 1,000 tokens", [partial(command, score, name, 1000) for name in BACKENDS])
    return table(COMPARISON, rows)
