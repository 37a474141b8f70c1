"""Our int8 and our Q4_K_M beside llama-server's Q8_0 and Q4_K_M, as clients grow."""

import argparse
import statistics
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import servers
from footprint import FOOTPRINT, footprint, weight_bytes
from load import Measure, measure
from matplotlib.figure import Figure
from random_model import random_model
from tables import COMPARISON, alternate, comparison, table

LOADS = [1, 4, 8, 32]
PREFILL = 512
INT8, Q4, PEER_Q8, PEER_Q4 = "Papağan int8", "Papağan Q4_K_M", "llama-server Q8_0", "llama-server Q4_K_M"

Results = dict[str, list[Measure]]


def better_mode(stack: ExitStack, gguf: Path, clients: int, words: int, tokens: int) -> tuple[servers.Server, str]:
    """llama-server, sized for this very load, in whichever cache mode is faster on one try of it."""
    modes = ["--kv-unified", "--no-kv-unified"][: 1 if clients == 1 else 2]  # with one slot they are the same
    started = [stack.enter_context(servers.llama_server(gguf, clients, words + tokens, mode)) for mode in modes]
    speeds = [measure(each.url, clients, words, tokens).tokens_per_second if clients > 1 else 0 for each in started]
    return started[best := speeds.index(max(speeds))], modes[best]


def rows_of(case: str, speeds: dict[str, list[float]], peers: list[str]) -> list[tuple[str, ...]]:
    best = max(peers, key=lambda peer: statistics.median(speeds[peer]))
    return [
        comparison(f"int8, {case}", speeds[INT8], best, speeds[best]),
        comparison(f"Q4_K_M, {case}", speeds[Q4], PEER_Q4, speeds[PEER_Q4]),
    ]


def run(options: argparse.Namespace) -> str:
    model = partial(random_model, options.models, options.preset)
    files = {PEER_Q8: model("Q8_0"), PEER_Q4: model("Q4_K_M")}
    rows, costs, modes, curves = [], [], [], {}
    with servers.papagan(model(), "--quantize", "int8") as int8, servers.papagan(files[PEER_Q4]) as q4:
        jobs = [(clients, options.words, options.tokens) for clients in options.clients or LOADS]
        for clients, words, tokens in [*jobs, (1, PREFILL, 1)]:
            with ExitStack() as stack:
                sides = {INT8: int8, Q4: q4}
                for name, gguf in files.items():
                    sides[name], mode = better_mode(stack, gguf, clients, words, tokens)
                    modes += [f"{name} with {clients}: `{mode}`"] * (clients > 1)
                tries = [partial(measure, side.url, clients, words, tokens) for side in sides.values()]
                results = dict(zip(sides, alternate(tries, options.runs), strict=True))
                if tokens == 1:
                    speeds = {name: [1000 * words / r.first_token_ms for r in runs] for name, runs in results.items()}
                    rows += rows_of(f"prefill of {words}", speeds, list(files))
                    continue
                curves[clients] = results
                speeds = {name: [r.tokens_per_second for r in runs] for name, runs in results.items()}
                # One client is bound by the size of the weights, so there 8 bits meet 8 bits.
                rows += rows_of(f"{clients} at once", speeds, [PEER_Q8] if clients == 1 else list(files))
                if clients == 1:
                    sizes = {INT8: weight_bytes(int8), Q4: weight_bytes(q4), PEER_Q4: weight_bytes(q4)}
                    sizes[PEER_Q8] = files[PEER_Q8].stat().st_size
                    costs = [footprint(name, sides[name], results[name], sizes[name], options) for name in sides]
    plot(curves, options.out / "throughput.png")
    parts = table(COMPARISON, rows), table(FOOTPRINT, costs), f"Cache modes: {'; '.join(modes)}."
    return "\n\n".join([*parts, "![Throughput against latency](throughput.png)"])


def plot(curves: dict[int, Results], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, style in {INT8: "C2o-", Q4: "C0o-", PEER_Q8: "C3s--", PEER_Q4: "C1s--"}.items():
        waits = [statistics.median(run.answer_seconds for run in results[name]) for results in curves.values()]
        speeds = [statistics.median(run.tokens_per_second for run in results[name]) for results in curves.values()]
        axes.plot(waits, speeds, style, label=name)
        for clients, point in zip(curves, zip(waits, speeds, strict=True), strict=True):
            axes.annotate(str(clients), point, (4, 4), textcoords="offset points", color=style[:2], fontsize=8)
    axes.set(xlabel="Seconds to a whole answer (median)", ylabel="Tokens a second, all clients")
    axes.set(title="Points are labelled with their number of clients", xlim=0, ylim=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)
