"""Real servers on real sockets: in a thread, with a back end that tests can steer, or as `papagan serve`."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

import papagan
from papagan import backends
from papagan.engine.backend import Amounts
from papagan_server.catalog import Catalog
from papagan_server.keys import Keys
from papagan_server.server import Server
from papagan_server.service import Service
from papagan_server.settings import AdapterSource, ModelSource, Settings

CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
MESSAGES, EMBEDDINGS, RERANK = "/v1/messages", "/v1/embeddings", "/v1/rerank"
HELLO = [{"role": "user", "content": "Selam"}]
FAIL = "fail"


class Steered:
    """A real back end whose next tokens can be dictated, and whose steps can be slowed, held or broken.

    The script holds ids, or bytes to spell with whichever tokens a grammar allows.
    """

    def __init__(self, inner, tokenizer):
        self.inner = inner
        self.longest_first = sorted(enumerate(tokenizer.token_bytes), key=lambda each: -len(each[1]))
        self.script = deque()
        self.open = threading.Event()
        self.reset()

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def reset(self):
        self.script.clear()
        self.delay, self.dead, self.steps = 0, False, 0
        self.open.set()

    def step(self, spans, picks):
        self.open.wait()
        time.sleep(self.delay)
        self.steps += 1
        samples = picks and picks[-1].given is None
        token = self.script.popleft() if self.script and samples else None
        if self.dead or token == FAIL:
            raise RuntimeError("the device is on fire")
        if isinstance(token, bytes):
            token = self._spell(token, picks[-1].allowed)
        if token is not None:
            bias = Amounts(np.array([token], np.int32), np.array([1000], np.float32))
            picks = [*picks[:-1], replace(picks[-1], bias=bias)]
        return self.inner.step(spans, picks)

    def _spell(self, text, allowed):
        for token, data in self.longest_first:
            if data and text.startswith(data) and (allowed is None or allowed[token // 32] >> token % 32 & 1):
                if text != data:
                    self.script.appendleft(text[len(data) :])
                return token
        return None


def load_steered(folder, **options):
    opened, open_backend = [], backends.open_backend

    def open_steered(path, options, assets):
        opened.append(Steered(open_backend(path, options, assets), assets.tokenizer))
        return opened[0]

    options = {"backend": "torch", "device": "cpu", "dtype": "float32", "threads": 1, "drafts": False} | options
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "open_backend", open_steered)
        model = papagan.load(folder, **options)
    model.backend = opened[0]
    return model


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value:
            return value
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


class Client(httpx.Client):
    def __init__(self, port):
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        self.port = port

    def sdk(self, key="none"):
        return openai.OpenAI(base_url=f"http://127.0.0.1:{self.port}/v1", api_key=key, max_retries=0)

    def anthropic(self, key="none"):
        import anthropic

        return anthropic.Anthropic(base_url=f"http://127.0.0.1:{self.port}", api_key=key, max_retries=0)

    def ask(self, path, **body):
        response = self.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def chat(self, messages=HELLO, **body):
        return self.ask(CHAT, messages=messages, **{"max_tokens": 8, "temperature": 0} | body)

    def frames(self, path, **body):
        """The data of each event in a stream; `[DONE]` stays a string."""
        response = self.post(path, json=body | {"stream": True})
        assert response.status_code == 200, response.text
        return parse_frames(response.text)

    def refused(self, path, status=400, **body):
        return error_of(self.post(path, json=body), status)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"papagan_{name}" and labels.items() <= sample.labels.items()
        )

    def idle(self):
        names = ("http_requests_open", "sequences_running", "sequences_waiting", "cache_used_tokens")
        return not any(map(self.metric, names))

    def raw(self, path, body, receive_buffer=None):
        """A socket that has sent a request and read nothing."""
        connection = socket.socket()
        connection.settimeout(30)
        if receive_buffer:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        connection.connect(("127.0.0.1", self.port))
        data = json.dumps(body).encode()
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {len(data)}\r\n\r\n"
        connection.sendall(head.encode() + data)
        return connection


def parse_frames(text):
    assert text.endswith("\n\n")
    data = [line.removeprefix("data: ") for line in text.splitlines() if line.startswith("data: ")]
    return [each if each == "[DONE]" else json.loads(each) for each in data]


def error_of(response, status):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"} and error["code"]
    return error


@contextmanager
def serving(models, *, api_key=None, names=("tiny",), **settings):
    """`models` is one loaded model, a dict of them by name, or None for a server that is still loading."""
    named = models if isinstance(models, dict) else {names[0]: models}
    sources = [ModelSource(name, names if name == names[0] else (name,)) for name in named]
    adapters = [
        AdapterSource(adapter, Path(), name)
        for name, model in named.items()
        for adapter in getattr(model, "adapters", ())
    ]
    defaults = {"models": sources, "adapters": adapters, "web": False, "api_keys": (api_key,) if api_key else ()}
    settings = Settings(**defaults | settings)
    service = Service(settings, Keys(settings), Catalog(settings))
    if models is not None:
        service.catalog.serve(list(named.values()))
    with socket.create_server(("127.0.0.1", 0)) as listener, Client(listener.getsockname()[1]) as client:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.server, client.service = Server(service, str(client.base_url)), service
        client.thread = threading.Thread(target=client.server.run, args=([listener],), daemon=True)
        client.thread.start()
        wait_for(lambda: client.server.started)
        try:
            yield client
        finally:
            client.server.should_exit = True
            client.thread.join(30)


def wait_until_ready(api):
    wait_for(lambda: api.process.poll() is not None or api.get("/health").status_code == 200, 120)
    assert api.process.poll() is None


@contextmanager
def command(log, *arguments, env=None):
    """`papagan serve` in its own process, as soon as it has a port."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "papagan", "serve", *map(str, arguments), "--no-web", "--port", "0"],
            stdout=output,
            stderr=output,
            env=os.environ | {"PAPAGAN_THREADS": "1"} | (env or {}),
        )
    try:
        port = wait_for(lambda: re.search(r"127\.0\.0\.1:(\d+)\.", log.read_text(encoding="utf-8")), 120)[1]
        with Client(int(port)) as client:
            client.process = process
            yield client
    finally:
        process.kill()
        process.wait()
