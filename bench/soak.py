"""Start a server and keep many clients on it: a third hang up mid-answer, and some send bad requests.

    python -m bench.soak [MODEL] [--clients 200] [--seconds 600]

In the second and the last quarter of the run, the clients of `bench.unruly` join them, under a key of their own.
Prints its figures as JSON, and exits with 1 if a check fails. Without MODEL it serves a tiny random one,
so that the server, not the arithmetic, gets the load.
"""

import argparse
import asyncio
import http.client
import json
import multiprocessing
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp
import psutil
from prometheus_client.parser import text_string_to_metric_families

from bench.unruly import VISITS, pester

STUCK_AFTER = 120  # seconds
HEALTH_LIMIT = 100  # milliseconds
SLOWDOWN_LIMIT = 3  # of the ordinary clients' 99th percentile, beside the unruly ones
KEY, UNRULY_KEY = "ordinary", "unruly"
HEADERS = {"Authorization": f"Bearer {KEY}"}
GROWTH_LIMIT = 0.03  # of a process's own memory in the last quarter, over the most that it had in the first half
CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
MESSAGES = "/v1/messages"
WORDS = ["bugün", "hava", "çok", "güzel", "Ankara", "ışık", "kitap", "deniz", "papağan", "nedir", "🦜", "1923"]
STREAM_ENDS = (b"data: [DONE]", b"event: response.completed", b"event: response.incomplete", b"event: message_stop")
SCHEMA = {"type": "object", "properties": {"şehir": {"type": "string", "maxLength": 8}}, "required": ["şehir"]}
BAD_REQUESTS = [
    (CHAT, b'{"messages": ['),
    (CHAT, b'{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}'),
    (CHAT, json.dumps({"stream": True, "messages": [{"role": "user", "content": "söz " * 10_000}]}).encode()),
    (CHAT, b'{"model": "another", "messages": [{"role": "user", "content": "Selam"}]}'),
    (COMPLETIONS, b'{"prompt": [-1]}'),
    (COMPLETIONS, b'{"prompt": "a", "logit_bias": {"9999999": 5}}'),
    (COMPLETIONS, b'{"prompt": "a", "response_format": {"type": "json_schema", "schema": {"type": "none"}}}'),
    (RESPONSES, b'{"input": "Selam", "previous_response_id": "resp_1"}'),
    ("/v1/nothing", b"{}"),
]


def good_request(rng: random.Random) -> tuple[str, dict[str, Any]]:
    text = " ".join(rng.choices(WORDS, k=rng.randint(2, 16)))
    messages = [{"role": "system", "content": "Kısa ve açık yaz."}, {"role": "user", "content": text}]
    tokens = rng.randint(16, 96)
    path, body = rng.choice(
        [
            *[(CHAT, {"messages": messages, "max_tokens": tokens})] * 5,
            (CHAT, {"messages": messages, "max_tokens": tokens, "n": 2, "stop": ["\n\n"], "dry_multiplier": 0.8}),
            (CHAT, {"messages": messages, "max_tokens": tokens, "logprobs": True, "top_logprobs": 3}),
            (
                CHAT,
                {"messages": messages, "max_tokens": 32, "response_format": {"type": "json_schema", "schema": SCHEMA}},
            ),
            (COMPLETIONS, {"prompt": text, "max_tokens": tokens, "echo": True, "logprobs": 1}),
            (RESPONSES, {"input": text, "max_output_tokens": tokens, "store": False}),
            (MESSAGES, {"messages": messages[1:], "max_tokens": tokens}),
        ]
    )
    return path, body | {"stream": rng.random() < 0.75}


async def visit(session: aiohttp.ClientSession, rng: random.Random, hangs_up: bool) -> str:
    """One request, and a word for what came of it. Those that begin with `fault` fail the soak."""
    if not hangs_up and rng.random() < 0.1:
        path, data = rng.choice(BAD_REQUESTS)
        async with session.post(path, data=data) as response:
            refused = response.status in (400, 404) and "error" in await response.json()
            return "refused" if refused else f"fault: a bad request got {response.status}"
    path, body = good_request(rng)
    if hangs_up and not body["stream"]:
        with suppress(TimeoutError):
            async with asyncio.timeout(rng.uniform(0.01, 0.5)), session.post(path, json=body) as response:
                return "answered" if response.status in (200, 429) else f"fault: {response.status}"
        return "hung up"
    async with session.post(path, json=body) as response:
        if response.status != 200:
            return "busy" if response.status == 429 else f"fault: {response.status}"
        if hangs_up:
            for _ in range(rng.randint(2, 24)):
                await response.content.readline()
            response.close()
            return "hung up"
        reply = await response.read()
    if not body["stream"]:
        return "answered" if "usage" in json.loads(reply) else "fault: a reply without usage"
    last = reply.rstrip().rpartition(b"\n\n")[2]
    return "answered" if last.startswith(STREAM_ENDS) else "fault: a stream ended badly"


@dataclass
class Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    milliseconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # of answers, by phase
    phase: str = "quiet"


async def client(url: str, number: int, until: float, pause: float, tally: Tally) -> None:
    rng, timeout = random.Random(number), aiohttp.ClientTimeout(total=STUCK_AFTER)
    async with aiohttp.ClientSession(url, timeout=timeout, headers=HEADERS) as session:
        await asyncio.sleep(rng.random())
        while time.monotonic() < until:
            began, first_phase = time.monotonic(), tally.phase
            try:
                outcome = await visit(session, rng, hangs_up=number % 3 == 0)
            except TimeoutError:
                outcome = "fault: stuck"
            except aiohttp.ClientError as error:
                outcome = f"fault: {type(error).__name__}"
            tally.outcomes[outcome] += 1
            if outcome == "answered":
                phase = "quiet" if first_phase == tally.phase == "quiet" else "beside_unruly"
                tally.milliseconds[phase].append((time.monotonic() - began) * 1000)
            await asyncio.sleep(rng.uniform(0, 2 * pause))


async def disturb(pool: ProcessPoolExecutor, port: int, arguments: argparse.Namespace, tally: Tally) -> Counter[str]:
    """Quiet and unruly quarters take turns, so that a machine whose speed drifts favours neither."""
    outcomes: Counter[str] = Counter()
    quarter, start = arguments.seconds / 4, time.monotonic()
    key = KEY if arguments.one_key else UNRULY_KEY
    for number in (1, 3):
        await asyncio.sleep(start + number * quarter - time.monotonic())
        tally.phase = "beside_unruly"
        pestering = pool.submit(pester, port, key, quarter, arguments.unruly_pause, arguments.unruly)
        outcomes += await asyncio.wrap_future(pestering)
        tally.phase = "quiet"
    return outcomes


def get(port: int, path: str) -> tuple[int, str]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=STUCK_AFTER)
    try:
        connection.request("GET", path, headers=HEADERS)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def metrics(port: int) -> Counter[str]:
    totals: Counter[str] = Counter()
    for family in text_string_to_metric_families(get(port, "/metrics")[1]):
        for sample in family.samples:
            server_error = sample.labels.get("status", "").startswith("5") and sample.name.endswith("_total")
            totals["5xx" if server_error else sample.name.removeprefix("papagan_")] += int(sample.value)
    return totals


def own_megabytes(process: psutil.Process) -> float:
    """Without the pages of files, which the system takes back and reads again as it likes."""
    memory = process.memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 1e6


def watch(port: int, pid: int, seconds: float) -> dict[str, list[float]]:
    """Runs in a process of its own, so that the clients' work is not in its timings."""
    server = psutil.Process(pid)
    engine = max(server.children(), key=lambda child: child.memory_info().rss)
    seen: dict[str, list[float]] = {"health": [], "lateness": [], "http": [], "engine": [], "load": []}
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        began = time.monotonic()
        status, _ = get(port, "/health")
        answered = time.monotonic()
        time.sleep(0.1)
        seen["health"].append((answered - began) * 1000 if status == 200 else float("inf"))
        # How late the system wakes an idle process: the part of a slow answer that is not the server's doing.
        seen["lateness"].append((time.monotonic() - answered - 0.1) * 1000)
        seen["http"].append(own_megabytes(server))
        seen["engine"].append(own_megabytes(engine))
        seen["load"].append(os.getloadavg()[0])
    return seen


def spread(values: list[float]) -> dict[str, float]:
    ordered = sorted(values)
    shares = {"median": 0.5, "p99": 0.99, "worst": 1}
    return {name: round(ordered[int(share * (len(ordered) - 1))], 1) for name, share in shares.items()}


def quarters(values: list[float]) -> list[float]:
    size = len(values) // 4
    return [round(statistics.median(values[n * size : (n + 1) * size]), 1) for n in range(4)]


async def soak(port: int, pid: int, arguments: argparse.Namespace) -> dict[str, Any]:
    tally, server, spawn = Tally(), psutil.Process(pid), multiprocessing.get_context("spawn")
    files, cpu = server.num_fds(), sum(server.cpu_times()[:2])
    with ProcessPoolExecutor(1, spawn) as watchers, ProcessPoolExecutor(1, spawn) as pests:
        watchers.submit(os.getpid).result()
        os.nice(10)  # real clients do not take the server's cores; the watcher, started already, keeps its priority
        pests.submit(os.getpid).result()
        watcher = watchers.submit(watch, port, pid, arguments.seconds)
        url, until = f"http://127.0.0.1:{port}", time.monotonic() + arguments.seconds
        clients = asyncio.gather(*(client(url, n, until, arguments.pause, tally) for n in range(arguments.clients)))
        unruly = await disturb(pests, port, arguments, tally)
        await clients
        seen = watcher.result()
    outcomes = tally.outcomes
    await asyncio.sleep(2)
    end = metrics(port)
    held = {
        name: end[name]
        for name in ("http_requests_open", "sequences_waiting", "sequences_running", "cache_used_tokens")
    }
    answer_ms = {name: spread(ms) | {"count": len(ms)} for name, ms in tally.milliseconds.items()}
    slowdown = answer_ms["beside_unruly"]["p99"] / answer_ms["quiet"]["p99"]
    memory = {name: quarters(seen[name]) for name in ("http", "engine")}
    # The heap grows all through the second quarter, to fit the unruly clients' first large requests.
    early_peak = {name: round(max(seen[name][: len(seen[name]) // 2]), 1) for name in memory}
    return {
        "outcomes": dict(outcomes),
        "unruly_outcomes": dict(sorted(unruly.items())),
        "answer_ms": answer_ms,
        "generated_tokens": end["generated_tokens_total"],
        "http_cpu_seconds": round(sum(server.cpu_times()[:2]) - cpu, 1),
        "held_at_the_end": held,
        "open_files": {"before": files, "after": server.num_fds()},
        "megabytes_by_quarter": memory,
        "megabytes_at_most_in_the_first_half": early_peak,
        "health_ms": spread(seen["health"]),
        "health_probes": {"all": len(seen["health"]), "slow": sum(ms >= HEALTH_LIMIT for ms in seen["health"])},
        "wake_up_lateness_ms": spread(seen["lateness"]),
        "load_average": spread(seen["load"]),
        "checks": {
            "no 5xx": not end["5xx"],
            "no stuck or broken request": not any(outcome.startswith("fault") for outcome in outcomes + unruly),
            "no ordinary client turned away": not outcomes["busy"],
            "ordinary clients keep their speed": slowdown <= SLOWDOWN_LIMIT,
            "everything returned": not any(held.values()),
            "memory flat": all(mb[3] <= early_peak[name] * (1 + GROWTH_LIMIT) for name, mb in memory.items()),
            "health fast": max(seen["health"]) < HEALTH_LIMIT,
        },
    }


def run(model: str, arguments: argparse.Namespace) -> dict[str, Any]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--host=127.0.0.1", f"--port={port}", f"--api-key={KEY}", f"--api-key={UNRULY_KEY}"]
    options += ["--no-log-requests"]
    with subprocess.Popen([sys.executable, "-m", "papagan", "serve", model, *options]) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionError):
                    if get(port, "/health")[0] == 200 and get(port, "/")[0] == 200:
                        return asyncio.run(soak(port, server.pid, arguments))
                time.sleep(0.2)
            sys.exit("The server did not start.")
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", help="a chat model; PAPAGAN_* variables set how it is served")
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--pause", type=float, default=1, help="mean seconds between one client's requests")
    parser.add_argument("--unruly-pause", type=float, default=2, help="the same for the unruly clients")
    parser.add_argument("--unruly", nargs="+", choices=VISITS, default=list(VISITS), help="only these kinds")
    parser.add_argument("--one-key", action="store_true", help="the unruly clients use the others' key")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.model is None:
            from tests import tiny

            os.environ.setdefault("PAPAGAN_THREADS", "1")
            arguments.model = tiny.write_model(Path(folder, "tiny"), tiny.write_tokenizer(Path(folder, "tokenizer")))
        report = run(str(arguments.model), arguments)
    print(json.dumps(report, indent=2))
    sys.exit(not all(report["checks"].values()))


if __name__ == "__main__":
    main()
