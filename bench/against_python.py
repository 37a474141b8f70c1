"""Papağan beside the other ways to serve from Python: transformers, and llama-cpp-python's own server."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx
import servers
import torch
from footprint import FOOTPRINT, footprint, weight_bytes
from load import make_prompt, measure
from tables import COMPARISON, alternate, comparison, table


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

    def best(self, clients: int, words: int, tokens: int) -> tuple[str, Callable[..., float]]:
        """Its fastest type for this case, found on a job an eighth of the size."""
        if self.device != "cpu":
            run = partial(self.speed, self.load(dtype=torch.bfloat16), clients, words, tokens=tokens)
            run(), run()
            return "transformers, bfloat16, compiled", run
        fastest = (0.0, "", None)
        for name in ("float32", "bfloat16", "float16"):
            model = self.load(dtype=getattr(torch, name))
            self.speed(model, 1, 1, 1)
            if (speed := self.speed(model, clients, max(1, words // 8), max(2, tokens // 8))) > fastest[0]:
                fastest = (speed, name, model)
        return f"transformers, {fastest[1]}", partial(self.speed, fastest[2], clients, words, tokens=tokens)


def against_transformers(name: str, folder: Path, loads: list[int], options: argparse.Namespace) -> str:
    peer, rows, costs = Transformers(folder, options.device), [], []
    with servers.papagan(folder, "--device", options.device) as ours:
        kernels = httpx.get(ours.url.removesuffix("v1") + "health").json()["kernels"]
        for clients in options.clients or loads:
            job = clients, options.words, options.tokens
            label, their_run = peer.best(*job)
            mine, theirs = alternate([partial(measure, ours.url, *job), their_run], options.runs)
            rows.append(comparison(f"{name}, {clients} at once", [r.tokens_per_second for r in mine], label, theirs))
            if clients == 1:
                costs.append(footprint(name, ours, mine, weight_bytes(ours), options))
                first = min(1000 / their_run(tokens=1) for _ in range(options.runs))
                costs.append([label, f"{first:,.0f} ms", *[""] * (len(FOOTPRINT) - 2)])
    return f"{table(COMPARISON, rows)}\n\n{table(FOOTPRINT, costs)}\n\nKernels: {kernels}."


def against_llama_cpp_python(gguf: Path, options: argparse.Namespace) -> str:
    rows = []
    with servers.papagan(gguf) as ours, servers.llama_cpp_python(gguf) as peer:
        for clients in options.clients or [8]:
            # It has no ignore_eos, so both sides are kept from the end token by a bias.
            run = partial(measure, clients=clients, prompt_words=options.words, tokens=options.tokens)
            sides = [partial(run, server.url, logit_bias={"2": -100}) for server in (ours, peer)]
            mine, theirs = ([r.tokens_per_second for r in side] for side in alternate(sides, options.runs))
            rows.append(comparison(f"Q4_K_M, {clients} at once", mine, "llama-cpp-python's server", theirs))
    return table(COMPARISON, rows)
