"""What the engine saves by guessing ahead and by keeping a chat's prefix, against itself without them."""

import argparse
import statistics
from functools import partial
from pathlib import Path

import servers
from load import Measure, ask_together, make_prompt, summarise
from tables import COMPARISON, alternate, comparison, spread, table

PASSAGE = (
    "The grey parrot lives in the forests of West and Central Africa. It eats fruit, nuts and seeds, and flies "
    "many miles each day between its roost and its feeding grounds. In captivity it can learn hundreds of words, "
    "and some birds have been shown to count, to name colours and to ask for the things that they want."
)
TASKS = {
    "Quoting": f"Repeat this text word for word:\n\n{PASSAGE}",
    "Rewriting": f"Correct the spelling in this text:\n\n{PASSAGE.replace('ests', 'ists').replace('dreds', 'derds')}",
    "Other text": "Write a story about a lighthouse.",
}


def chat(server: servers.Server, *turns: str, tokens: int) -> Measure:
    messages = [{"role": ("user", "assistant")[n % 2], "content": turn} for n, turn in enumerate(turns)]
    body = {"messages": messages, "max_tokens": tokens, "temperature": 0}
    return summarise(ask_together(f"{server.url}/chat/completions", [body]))


def drafts(model: str, options: argparse.Namespace) -> str:
    rows, device = [], ("--device", options.device)
    with servers.papagan(model, *device, drafts=True) as ours, servers.papagan(model, *device) as plain:
        for name, task in TASKS.items():
            sides = alternate([partial(chat, server, task, tokens=64) for server in (ours, plain)], options.runs)
            mine, theirs = ([1000 / run.between_tokens_ms for run in side] for side in sides)
            rows.append(comparison(name, mine, "ourselves, without drafts", theirs))
    return table(COMPARISON, rows)


def second_turn(model: Path, options: argparse.Namespace) -> str:
    flags = ("--quantize", "int8") if options.device == "cpu" else ("--device", options.device)
    cold, warm = [], []
    with servers.papagan(model, *flags) as server:
        for _ in range(options.runs):
            cold.append(chat(server, question := make_prompt(1500), tokens=1).first_token_ms)
            warm.append(chat(server, question, make_prompt(8), make_prompt(12), tokens=1).first_token_ms)
    ratio = f"{statistics.median(cold) / statistics.median(warm):.0f}×"
    heads = ("Milliseconds to the first token", "Cold", "Second turn", "Sooner by")
    return table(heads, [("A chat of 1,500 tokens", spread(cold), spread(warm), ratio)])
