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

import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families

from papagan_server.run import Server
from papagan_server.service import Service
from papagan_server.settings import Settings

CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
HELLO = [{"role": "user", "content": "Selam"}]
FAIL = "fail"


class Steered:
    """A real back end whose next tokens can be dictated, and whose steps can be slowed, held or broken."""

    def __init__(self, inner):
        self.inner = inner
        self.script = deque()
        self.open = threading.Event()
        self.reset()

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def reset(self):
        self.script.clear()
        self.delay, self.dead, self.steps = 0, False, 0
        self.open.set()

    def step(self, spans, tokens=None):
        self.open.wait()
        time.sleep(self.delay)
        self.steps += 1
        token = self.script.popleft() if self.script else None
        if self.dead or token == FAIL:
            raise RuntimeError("the device is on fire")
        logits = self.inner.step(spans, tokens)
        if token is not None:
            logits[-1, token] += 1000
        return logits


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return value


class Client(httpx.Client):
    def __init__(self, port):
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        self.port = port

    def sdk(self, key="none"):
        return openai.OpenAI(base_url=f"http://127.0.0.1:{self.port}/v1", api_key=key, max_retries=0)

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
    assert set(error) == {"message", "type", "param", "code"}
    return error


@contextmanager
def serving(model, **settings):
    service = Service(Settings(**{"model": "tiny", "web": False} | settings))
    service.model = model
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
