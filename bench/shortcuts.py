"""What the engine saves by guessing ahead and by keeping a chat's prefix, and what adapters cost it."""

import argparse
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import servers
from load import Measure, ask_together, make_prompt, summarise
from tables import COMPARISON, alternate, comparison, spread, table

from papagan.checkpoint.locate import locate
from papagan.formats.adapter import Adapter, LowRank, write_adapter
from papagan.formats.folder.config import read_config
from papagan.model.config import parameter_shapes

PASSAGE = (
    "The grey parrot lives in the forests of West and Central Africa. It eats fruit, nuts and seeds, and flies "
    "many miles each day between its roost and its feeding grounds. In captivity it can learn hundreds of words, "
    "and some birds have been shown to count, to name colours and to ask for the things that they want."
)
TASKS = {
    "Quoting": f"Repeat this text word for word:\n\n{PASSAGE}",
    "Rewriting": f"Correct the spelling in this text:\n\n{PASSAGE.replace('ests', 'ists').replace('dreds', 'derds')}",
    "A new story": "Write a story about a lighthouse.",
    "A new explanation": "Explain to a child why the sky is blue and sunsets are red.",
}


def chat(server: servers.Server, *turns: str, tokens: int, **fields) -> Measure:
    messages = [{"role": ("user", "assistant")[n % 2], "content": turn} for n, turn in enumerate(turns)]
    body = {"messages": messages, "max_tokens": tokens, "temperature": 0} | fields
    return summarise(ask_together(f"{server.url}/chat/completions", [body]))


def drafts(model: str, options: argparse.Namespace) -> str:
    rows = []
    with servers.papagan(model, drafts=True) as ours, servers.papagan(model) as plain:
        time.sleep(20)  # the 4-bit copy is made in idle time
        cases = [(name, task, {}) for name, task in TASKS.items()]
        for name, task, fields in [
            *cases,
            ("The story at temperature 0.7", TASKS["A new story"], {"temperature": 0.7}),
        ]:
            tries = [partial(chat, server, task, tokens=64, seed=1, **fields) for server in (ours, plain)]
            mine, theirs = ([1000 / run.between_tokens_ms for run in side] for side in alternate(tries, options.runs))
            rows.append(comparison(name, mine, "ourselves, without drafts", theirs))
    return table(COMPARISON, rows)


def adapters(model: str, options: argparse.Namespace) -> str:
    """Eight clients on four adapters of rank 16, which change every matrix of every block."""
    config, rng, flags = read_config(locate(model)), np.random.default_rng(0), []
    shapes = {name: shape for name, shape in parameter_shapes(config).items() if name.startswith("blocks.")}

    def speed(server: servers.Server, names: list[str]) -> float:
        body = {"max_tokens": 40, "temperature": 0, "ignore_eos": True}
        bodies = [body | {"prompt": make_prompt(24), "model": names[n % len(names)]} for n in range(8)]
        return summarise(ask_together(f"{server.url}/completions", bodies)).tokens_per_second

    with tempfile.TemporaryDirectory() as scratch:
        for name in "abcd":
            pairs = {
                key.removesuffix(".weight"): LowRank(
                    *(0.01 * rng.standard_normal(size, np.float32) for size in ((16, shape[1]), (shape[0], 16))), 1.0
                )
                for key, shape in shapes.items()
                if len(shape) == 2
            }
            Path(scratch, name).mkdir()
            write_adapter(Path(scratch, name), config, Adapter(low_rank=pairs), model)
            flags += ["--adapter", f"{name}={scratch}/{name}"]
        with servers.papagan(model, *flags) as ours, servers.papagan(model) as plain:
            base = httpx.get(f"{plain.url}/models").json()["data"][0]["id"]
            mine, theirs = alternate([partial(speed, ours, list("abcd")), partial(speed, plain, [base])], options.runs)
    return table(COMPARISON, [comparison("8 × 24 + 40 on four adapters", mine, "the base model alone", theirs)])


def second_turn(model: Path, options: argparse.Namespace) -> str:
    cold, warm = [], []
    with servers.papagan(model) as server:
        for _ in range(options.runs):
            question = make_prompt(1500)
            cold.append(chat(server, question, tokens=1).first_token_ms)
            warm.append(chat(server, question, make_prompt(8), make_prompt(12), tokens=1).first_token_ms)
    ratio = f"{statistics.median(cold) / statistics.median(warm):.0f}×"
    heads = ("Milliseconds to the first token", "Cold", "Second turn", "Sooner by")
    return table(heads, [("A chat of 1,500 tokens", spread(cold), spread(warm), ratio)])
