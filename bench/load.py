"""Drive any OpenAI-compatible server with streaming clients, and report its speed.

python bench/load.py http://127.0.0.1:8000/v1 [--clients 1 8 64] [--prompt-words 128] [--tokens 128]
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import sys
import time
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import NamedTuple

import aiohttp

# One token each in English vocabularies and in that of random_model.py.
WORDS = (
    "an as at be by do go he if in is it me my no of on or so to up us we all and any are big but can car cat day dog "
    "end eye far few for get had has her him his how its job key law let lot low man may men new not now"
)


class Load(NamedTuple):
    clients: int
    words: int  # of each prompt; a word is one token
    tokens: int  # of each answer

    @classmethod
    def parse(cls, text: str) -> "Load":
        """From `8x24+40`."""
        return cls(*map(int, text.replace("x", "+").split("+")))

    def __str__(self) -> str:
        return f"{self.clients} × {self.words:,} + {self.tokens}" if self.tokens > 1 else f"prompt of {self.words:,}"


@dataclass
class Answer:
    sent: float
    arrivals: list[float]  # of the chunks that held text
    tokens: int


@dataclass
class Measure:
    clients: int
    tokens_per_second: float  # every generated token, over the time from first request to last token
    first_token_ms: float  # median
    between_tokens_ms: float  # median over answers of each one's mean
    longest_gap_ms: float
    answer_seconds: float  # median, from the request to its last token


def make_prompt(words: int, rng: random.Random | None = None) -> str:
    """Distinct every time, so that no server's prefix cache helps."""
    return "".join(f" {word}" for word in (rng or random).choices(WORDS.split(), k=words))


def make_ids(count: int) -> list[int]:
    """A prompt for a vocabulary in which our words are not one token each."""
    return random.choices(range(300, 2000), k=count)


async def ask(session: aiohttp.ClientSession, url: str, body: dict) -> Answer:
    answer, usage = Answer(time.perf_counter(), [], 0), None
    body = body | {"stream": True, "stream_options": {"include_usage": True}}
    async with session.post(url, json=body) as response:
        if response.status != 200:
            raise RuntimeError(f"{url} answered {response.status}: {await response.text()}")
        async for line in response.content:
            if not line.startswith(b"data: {"):
                continue
            chunk = json.loads(line[6:])
            if "error" in chunk:
                raise RuntimeError(f"{url} failed mid-stream: {chunk['error']}")
            usage = chunk.get("usage") or usage
            if any(choice.get("text") or choice.get("delta", {}).get("content") for choice in chunk["choices"]):
                answer.arrivals.append(time.perf_counter())
    answer.arrivals = answer.arrivals or [time.perf_counter()]
    answer.tokens = usage["completion_tokens"] if usage else len(answer.arrivals)
    return answer


def ask_together(url: str, bodies: list[dict], api_key: str | None = None) -> list[Answer]:
    async def run() -> list[Answer]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=3600),
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
        ) as session:
            return await asyncio.gather(*(ask(session, url, body) for body in bodies))

    return asyncio.run(run())


def summarise(answers: list[Answer]) -> Measure:
    elapsed = max(answer.arrivals[-1] for answer in answers) - min(answer.sent for answer in answers)
    paces = [(answer.arrivals[-1] - answer.arrivals[0]) / max(1, answer.tokens - 1) for answer in answers]
    gaps = [later - earlier for answer in answers for earlier, later in pairwise(answer.arrivals)]
    return Measure(
        len(answers),
        sum(answer.tokens for answer in answers) / elapsed,
        1000 * statistics.median(answer.arrivals[0] - answer.sent for answer in answers),
        1000 * statistics.median(paces),
        1000 * max(gaps, default=0),
        statistics.median(answer.arrivals[-1] - answer.sent for answer in answers),
    )


def measure(
    url: str, clients: int, prompt_words: int, tokens: int, api_key: str | None = None, make=make_prompt, **fields
) -> Measure:
    """All clients start at once, and each gets one greedy answer of exactly `tokens` tokens."""
    body = {"max_tokens": tokens, "temperature": 0, "ignore_eos": True} | fields
    bodies = [body | {"prompt": make(prompt_words)} for _ in range(clients)]
    return summarise(ask_together(f"{url}/completions", bodies, api_key))


def speed(load: Load, result: Measure) -> float:
    """Tokens a second: those of the answers, or, where an answer is one token, those of the prompt."""
    return result.tokens_per_second * (load.words if load.tokens == 1 else 1)


def memory_bandwidth(device: str = "cpu") -> float:
    """Bytes a second that this machine can read, far beyond its caches."""
    import torch

    data, times = torch.ones(2**28, device=device), []
    for _ in range(8):
        start = time.perf_counter()
        data.sum().item()
        times.append(time.perf_counter() - start)
    return data.nbytes / min(times)


def bandwidth_share(between_tokens_ms: float, weight_bytes: float, bandwidth: float) -> float:
    """While decoding, each step reads every weight once. The cache is not counted."""
    return weight_bytes / (between_tokens_ms / 1000) / bandwidth if between_tokens_ms else 0


def main() -> None:
    import httpx

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="the base URL, ending in /v1")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 8, 64])
    parser.add_argument("--prompt-words", type=int, default=128)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--model", help="default: the first that the server lists")
    parser.add_argument("--api-key", default=os.environ.get("PAPAGAN_API_KEY"))
    parser.add_argument("--weight-gb", type=float, help="what one step reads; Papağan reports it by itself")
    parser.add_argument("--bandwidth-gb", type=float, help="of the server's memory; default: measured on this machine")
    parser.add_argument("--device", default="cpu", help="where to measure that bandwidth")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    url, key = options.url.rstrip("/"), options.api_key
    try:
        reply = httpx.get(f"{url}/models", headers={"Authorization": f"Bearer {key}"} if key else {})
        listed = reply.raise_for_status().json()["data"][0]
    except httpx.HTTPError as error:
        sys.exit(f"Error: no model list at {url}/models: {error}")
    weight_bytes = options.weight_gb * 1e9 if options.weight_gb else listed.get("weight_bytes")
    bandwidth = options.bandwidth_gb * 1e9 if options.bandwidth_gb else memory_bandwidth(options.device)
    model = options.model or listed["id"]
    measure(url, 1, 8, 4, key, model=model)  # warm up
    if not options.json:
        print(f"clients  tokens/s  first token  between tokens  share of {bandwidth / 1e9:.0f} GB/s")
    for clients in options.clients:
        result = measure(url, clients, options.prompt_words, options.tokens, key, model=model)
        share = bandwidth_share(result.between_tokens_ms, weight_bytes, bandwidth) if weight_bytes else None
        if options.json:
            print(json.dumps(asdict(result) | {"bandwidth_share": share}), flush=True)
        else:
            times = f"{result.first_token_ms:8.0f} ms  {result.between_tokens_ms:11.1f} ms"
            print(
                f"{clients:7}  {result.tokens_per_second:8.1f}  {times}  {f'{share:.0%}' if share else '?'}", flush=True
            )


if __name__ == "__main__":
    main()
