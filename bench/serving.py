"""Papağan over HTTP beside its peers, in alternating runs with equal threads.

python bench/serving.py [small torch gguf drafts turn] [--runs 3] [--device cuda]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import servers
import torch
from load import ask_together, bandwidth_share, make_prompt, measure, memory_bandwidth, summarise
from random_model import random_model

from papagan.checkpoint.locate import locate

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.1f} ({min(values):.1f} to {max(values):.1f})"


def compare(case: str, peer: str, ours: Callable[[], float], theirs: Callable[[], float], runs: int) -> None:
    mine, others = (list(side) for side in zip(*((ours(), theirs()) for _ in range(runs)), strict=True))
    ratio = statistics.median(mine) / statistics.median(others)
    print(f"| {case} | {spread(mine)} | {peer} | {spread(others)} | {ratio:.2f}× |", flush=True)


class Transformers:
    """`generate` in this process, so it pays for no HTTP. On a GPU, with a static cache, which it compiles."""

    def __init__(self, folder: Path, device: str) -> None:
        import transformers

        transformers.logging.disable_progress_bar()
        self.load = partial(transformers.AutoModelForCausalLM.from_pretrained, folder, device_map=device)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.device = device

    def speed(self, model, clients: int, words: int, tokens: int) -> float:
        ids = torch.tensor(
            [self.tokenizer.encode(make_prompt(words))[:words] for _ in range(clients)], device=self.device
        )
        cache = {"cache_implementation": "static"} if self.device != "cpu" else {}
        settings = {"min_new_tokens": tokens, "max_new_tokens": tokens, "do_sample": False, "pad_token_id": 0} | cache
        start = time.perf_counter()
        model.generate(ids, attention_mask=torch.ones_like(ids), **settings).cpu()
        return clients * tokens / (time.perf_counter() - start)

    def best(self, clients: int, words: int, tokens: int) -> tuple[str, Callable[[], float]]:
        """Its fastest type for this case, found on a job an eighth of the size."""
        if self.device != "cpu":
            run = partial(self.speed, self.load(dtype=torch.bfloat16), clients, words, tokens)
            run(), run()
            return "transformers, bfloat16, compiled", run
        fastest = (0.0, "", None)
        for name in ("float32", "bfloat16", "float16"):
            model = self.load(dtype=getattr(torch, name))
            self.speed(model, 1, 1, 1)
            if (speed := self.speed(model, clients, max(1, words // 8), max(2, tokens // 8))) > fastest[0]:
                fastest = (speed, name, model)
        return f"transformers, {fastest[1]}", partial(self.speed, fastest[2], clients, words, tokens)


def describe(server: servers.Server, bandwidth: float, options: argparse.Namespace) -> None:
    import httpx

    weights = httpx.get(f"{server.url}/models").json()["data"][0]["weight_bytes"]
    one = measure(server.url, 1, options.words, options.tokens)
    print(
        f"  {httpx.get(server.url.removesuffix('v1') + 'health').json()}\n"
        f"  first answer after {server.start_seconds:.1f} s; peak memory {server.peak_bytes() / 1e9:.2f} GB for "
        f"{weights / 1e9:.2f} GB of weights; one client: first token {one.first_token_ms:.0f} ms, then one every "
        f"{one.between_tokens_ms:.2f} ms, {bandwidth_share(one, weights, bandwidth):.0%} of memory bandwidth",
        flush=True,
    )


def over_http(server: servers.Server, clients: int, options: argparse.Namespace, **fields) -> Callable[[], float]:
    return lambda: measure(server.url, clients, options.words, options.tokens, **fields).tokens_per_second


def against_transformers(
    name: str, folder: Path, loads: list[int], bandwidth: float, options: argparse.Namespace
) -> None:
    peer = Transformers(folder, options.device)
    with servers.papagan(folder, "--device", options.device) as ours:
        describe(ours, bandwidth, options)
        for clients in options.clients or loads:
            label, theirs = peer.best(clients, options.words, options.tokens)
            compare(f"{name}, {clients} at once", label, over_http(ours, clients, options), theirs, options.runs)


def against_llama_cpp_python(gguf: Path, bandwidth: float, options: argparse.Namespace) -> None:
    with servers.papagan(gguf) as ours, servers.llama_cpp_python(gguf) as theirs:
        describe(ours, bandwidth, options)
        for clients in options.clients or [1, 8]:
            # It has no ignore_eos, so both sides are kept from the end token by a bias.
            sides = (over_http(server, clients, options, logit_bias={"2": -100}) for server in (ours, theirs))
            compare(f"1.3B Q4_K_M, {clients} at once", "llama-cpp-python's server", *sides, options.runs)


def drafts(model: str, options: argparse.Namespace) -> None:
    passage = (
        "The grey parrot lives in the forests of West and Central Africa. It eats fruit, nuts and seeds, and flies "
        "many miles each day between its roost and its feeding grounds. In captivity it can learn hundreds of words, "
        "and some birds have been shown to count, to name colours and to ask for the things that they want."
    )
    tasks = {
        "quoting": f"Repeat this text word for word:\n\n{passage}",
        "other text": "Write a story about a lighthouse.",
    }
    with servers.papagan(model, drafts=True) as ours, servers.papagan(model) as plain:
        for name, task in tasks.items():
            body = {"messages": [{"role": "user", "content": task}], "max_tokens": 64, "temperature": 0}

            def decoding_speed(server: servers.Server, body: dict = body) -> float:
                return 1000 / summarise(ask_together(f"{server.url}/chat/completions", [body])).between_tokens_ms

            sides = (partial(decoding_speed, server) for server in (ours, plain))
            compare(f"Drafts, {name}", "ourselves, no drafts", *sides, options.runs)


def second_turn(model: object) -> None:
    with servers.papagan(model) as server:
        chat = [{"role": "user", "content": make_prompt(1500)}]
        longer = [*chat, {"role": "assistant", "content": make_prompt(8)}, {"role": "user", "content": make_prompt(12)}]
        first, second = (
            summarise(
                ask_together(f"{server.url}/chat/completions", [{"messages": messages, "max_tokens": 1}])
            ).first_token_ms
            for messages in (chat, longer)
        )
    print(f"  1,500 tokens: first token {first:.0f} ms cold, {second:.0f} ms in turn two ({first / second:.0f}×)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["small", "torch", "gguf", "drafts", "turn"])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--clients", type=int, nargs="+")
    parser.add_argument("--words", type=int, default=16, help="of each prompt; a word is one token")
    parser.add_argument("--tokens", type=int, default=64, help="of each answer")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--models", type=Path, default=Path("bench/models"), help="where random weights are kept")
    options = parser.parse_args()
    torch.set_num_threads(servers.THREADS)
    bandwidth = memory_bandwidth(options.device)
    large = partial(random_model, options.models)
    loads = [1, 8] if options.device == "cpu" else [1, 64]
    cases = {
        "small": lambda: against_transformers("SmolLM2-135M", locate(SMALL), [1], bandwidth, options),
        "torch": lambda: against_transformers("1.3B", large(), loads, bandwidth, options),
        "gguf": lambda: against_llama_cpp_python(large(kind="Q4_K_M"), bandwidth, options),
        "drafts": lambda: drafts("HuggingFaceTB/SmolLM2-360M-Instruct", options),
        "turn": lambda: second_turn(large()),
    }
    if unknown := set(options.cases) - set(cases):
        parser.error(f"no case {', '.join(unknown)}: choose from {', '.join(cases)}")
    processor = torch.cpu.get_capabilities()["cpu_name"] if options.device == "cpu" else torch.cuda.get_device_name()
    print(f"{processor}, {servers.THREADS} threads, reads {bandwidth / 1e9:.1f} GB/s. Tokens a second: median (range).")
    print("| Case | Papağan | Peer | Its speed | Ratio |\n|---|---|---|---|---|")
    for case in options.cases:
        cases[case]()


if __name__ == "__main__":
    main()
