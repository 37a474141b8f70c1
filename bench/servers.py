"""Starts the servers that the benchmarks compare, each on a free loopback port."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from papagan.machine import usable_cores

THREADS = usable_cores()
LLAMA_SERVER = os.environ.get("LLAMA_SERVER", "bench/llama.cpp/build/bin/llama-server")  # `make bench` builds it


@dataclass
class Server:
    url: str
    process: psutil.Process
    start_seconds: float  # from launch to the first answer

    def peak_bytes(self) -> int:
        """The sum of its processes' highest resident sizes (Linux)."""
        family = [self.process, *self.process.children(recursive=True)]
        lines = [line for p in family for line in Path(f"/proc/{p.pid}/status").read_text("ascii").splitlines()]
        return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


@contextmanager
def running(*command: object) -> Iterator[Server]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url, started = f"http://127.0.0.1:{port}/v1", time.perf_counter()
    with tempfile.TemporaryFile("w+", encoding="utf-8") as log:
        process = subprocess.Popen(
            [*map(str, command), "--host", "127.0.0.1", "--port", str(port)], stdout=log, stderr=log
        )
        try:
            with httpx.Client(timeout=300) as client:
                while not _answers(client, url):
                    if process.poll() is not None or time.perf_counter() - started > 900:
                        log.seek(0)
                        raise RuntimeError(f"{command} did not start:\n{log.read()[-3000:]}")
                    time.sleep(0.02)
            yield Server(url, psutil.Process(process.pid), time.perf_counter() - started)
        finally:
            process.terminate()
            process.wait()


def _answers(client: httpx.Client, url: str) -> bool:
    with suppress(httpx.TransportError):
        return client.post(f"{url}/completions", json={"prompt": "a", "max_tokens": 1}).is_success
    return False


def papagan(model: object, *options: object, drafts: bool = False):
    quiet = ("--no-web", "--no-log-requests", "--drafts" if drafts else "--no-drafts")
    return running(sys.executable, "-m", "papagan", "serve", model, "--threads", THREADS, *quiet, *options)


def llama_server(gguf: Path, slots: int, tokens_each: int, cache_mode: str):
    """With its store of old prompts off, since distinct prompts would only pay for it."""
    sizes = ("--parallel", slots, "--ctx-size", slots * -(-(tokens_each + 8) // 256) * 256, "--cache-ram", 0)
    threads = ("--threads", THREADS, "--threads-batch", THREADS, "--threads-http", slots + 4)
    return running(LLAMA_SERVER, "--model", gguf, *sizes, *threads, cache_mode)
