"""Papağan beside llama-server on the same GGUF, over HTTP."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import servers
from footprint import FOOTPRINT, footprint, weight_bytes
from load import Load, make_prompt, measure, memory_bandwidth, speed
from tables import COMPARISON, alternate, comparison, table


def faster_mode(gguf: Path, load: Load, make: Callable) -> str:
    """llama-server's cache mode that is faster on one try, with the load's clients and a quarter of its tokens."""
    if load.clients == 1:
        return "--kv-unified"  # with one slot they are the same
    speeds, trial = {}, Load(load.clients, -(-load.words // 4), -(-load.tokens // 4))
    for mode in ("--kv-unified", "--no-kv-unified"):
        with servers.llama_server(gguf, load.clients, load.words + load.tokens, mode) as server:
            speeds[mode] = measure(server.url, *trial, make=make).tokens_per_second
    return max(speeds, key=speeds.__getitem__)


def run(files: dict[str, Path], options: argparse.Namespace, make: Callable = make_prompt) -> str:
    rows, costs = [], []
    for name, gguf in files.items():
        with servers.papagan(gguf) as ours:
            for load in options.loads:
                mode = faster_mode(gguf, load, make)
                alone = load.clients == 1 and load.tokens > 1
                with servers.llama_server(gguf, load.clients, load.words + load.tokens, mode) as peer:
                    sides = [partial(measure, side.url, *load, make=make) for side in (ours, peer)]
                    # A shared machine's bandwidth changes by the second, so it takes its turn too.
                    bandwidths, *results = alternate([memory_bandwidth if alone else float, *sides], options.runs)
                mine, theirs = ([speed(load, each) for each in side] for side in results)
                rows.append(comparison(f"{name}, {load}", mine, f"llama-server {mode}", theirs))
                print(*rows[-1], sep=" | ", flush=True)
                if alone:
                    for side, runs in zip(("Papağan", "llama-server"), results, strict=True):
                        costs.append(footprint(f"{side}, {name}, {load}", runs, weight_bytes(ours), bandwidths))
    return f"{table(COMPARISON, rows)}\n\n{table(FOOTPRINT, costs)}"


def starts(gguf: Path, options: argparse.Namespace) -> str:
    """From launch to the first answer, with the file in the page cache and our kernels compiled."""

    def once(launch: Callable) -> tuple[float, float]:
        with launch() as server:
            return server.start_seconds, server.peak_bytes() / 1e9

    sides = [partial(servers.papagan, gguf), partial(servers.llama_server, gguf, 1, 2040, "--kv-unified")]
    mine, theirs = alternate([partial(once, side) for side in sides], options.runs + 2)
    rows = [
        comparison(name, [run[n] for run in mine], "llama-server, one slot", [run[n] for run in theirs], digits=2)
        for n, name in enumerate(["Seconds to the first answer", "Peak GB of all processes"])
    ]
    return table(COMPARISON, rows)
