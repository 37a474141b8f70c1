"""Clients that leave, stall or crowd in, and a server that stops."""

import asyncio
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from papagan.engine.request import Event
from papagan_server.demo import Demo
from papagan_server.dispatch import Dispatcher
from tests.server.harness import CHAT, COMPLETIONS, HELLO, error_of, load_steered, parse_frames, serving, wait_for

ENDLESS = {"messages": HELLO, "ignore_eos": True}


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_cancels_its_work(api, backend, stream):
    backend.delay = 0.05
    cancelled = api.metric("sequences_finished_total", reason="cancelled")
    with api.raw(CHAT, ENDLESS | {"stream": stream, "n": 2}):
        wait_for(lambda: backend.steps > 2)
    wait_for(api.idle)
    assert backend.steps < 150
    assert api.metric("sequences_finished_total", reason="cancelled") == cancelled + 2


def test_streams_that_run_together_get_what_they_would_alone(api):
    def ask(seed):
        frames = api.frames(COMPLETIONS, prompt=[1, 300 + seed], seed=seed, max_tokens=12)
        return "".join(frame["choices"][0]["text"] for frame in frames[:-1])

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(16))) == [ask(seed) for seed in range(16)]


def test_gathered_tokens_arrive_though_no_more_follow():
    async def bursts():
        dispatcher, arrived = Dispatcher(), asyncio.Queue()
        stream = SimpleNamespace(loop=asyncio.get_running_loop(), streams=True, generated=1)
        stream.add = lambda event, when: arrived.put_nowait(event.text)
        for pause in (0, 0, 0, 0.02, 0, 0):
            await asyncio.sleep(pause)
            for text in "ab":
                dispatcher.post(stream, Event(0, text))
            assert [await arrived.get(), await arrived.get()] == ["a", "b"]

    asyncio.run(asyncio.wait_for(bursts(), 30))


def test_a_full_queue_answers_429_until_a_waiting_client_leaves(tiny_model):
    with load_steered(tiny_model, max_sequences=1, max_queue=1) as model, serving(model) as api:
        model.backend.delay = 0.1
        with api.raw(CHAT, ENDLESS | {"stream": True}) as running:
            running.recv(1)
            with api.raw(CHAT, ENDLESS | {"stream": True}) as waiting:
                waiting.recv(1)
                response = api.post(CHAT, json=ENDLESS | {"stream": True})
                assert error_of(response, 429)["type"] == "rate_limit_error"
                assert response.headers["retry-after"] == "1"
                wait_for(lambda: api.metric("sequences_waiting") == api.metric("sequences_running") == 1)
            wait_for(lambda: api.metric("sequences_waiting") == 0)
            model.backend.delay = 0
            api.chat()


def test_clients_that_never_read_or_never_finish_are_cut_off(model):
    with serving(model, client_timeout=1) as api:
        # Small buffers stand in for a reply of many megabytes.
        api.server.servers[0].sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        heavy = ENDLESS | {"stream": True, "logprobs": True, "top_logprobs": 20, "n": 8, "max_tokens": 100}
        address = ("127.0.0.1", api.port)
        with (
            api.raw(CHAT, heavy, receive_buffer=4096) as deaf,
            socket.create_connection(address, 30) as silent,
            socket.create_connection(address, 30) as halfway,
        ):
            halfway.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{{".encode())
            deaf.recv(1)
            assert silent.recv(1) == halfway.recv(1) == b""
            wait_for(lambda: not api.service.open_requests)
        assert api.metric("http_requests_total", route=CHAT, status="499") == 2
        wait_for(api.idle)


def test_a_slow_answer_is_not_taken_for_a_stalled_client(model, backend):
    backend.delay = 0.3
    with serving(model, client_timeout=1) as api:
        assert api.chat(ignore_eos=True)["usage"]["completion_tokens"] == 8


def test_metrics_count_tokens_and_time(model):
    with serving(model) as api:
        usage = api.chat(max_tokens=5, ignore_eos=True)["usage"]
        wait_for(api.idle)
        assert api.metric("prompt_tokens_total") == usage["prompt_tokens"]
        assert api.metric("generated_tokens_total") == 5
        assert api.metric("time_to_first_token_seconds_count") == 1
        assert api.metric("time_between_tokens_seconds_count") == 4
        assert 0 < api.metric("time_to_first_token_seconds_sum") < api.metric("request_duration_seconds_sum")
        assert api.metric("http_requests_total", route=CHAT, status="200") == 1
        assert api.metric("cache_capacity_tokens") == model.info.cache_tokens


def test_a_loading_server_says_so():
    with serving(None) as api:
        health = api.get("/health")
        assert (health.status_code, health.json()["status"], health.json()["device"]) == (503, "loading", None)
        response = api.post(CHAT, json=ENDLESS)
        assert "loading" in error_of(response, 503)["message"] and "retry-after" in response.headers
        assert api.metric("ready") == 0


def test_the_api_answers_while_the_demo_loads_and_the_server_ends_if_that_fails(model, monkeypatch):
    asked = threading.Event()

    def mount(_):
        asked.wait(30)
        raise ImportError("no Gradio")

    monkeypatch.setattr(Demo, "_mount", mount)
    monkeypatch.setattr("papagan_server.server._SHOW_FAILURE", 0.5)
    with serving(model, web=True) as api:
        assert api.get("/health").status_code == 200
        api.chat()
        with socket.create_connection(("127.0.0.1", api.port), 30) as visitor:
            visitor.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            wait_for(lambda: api.service.demo_awaited)
            asked.set()
            assert visitor.recv(12) == b"HTTP/1.1 503"
        wait_for(lambda: not api.thread.is_alive(), 10)
        assert str(api.service.catalog.load_error) == "no Gradio"


def test_stopping_finishes_what_runs_and_takes_nothing_new(model, backend):
    with serving(model) as api, ThreadPoolExecutor() as pool:
        backend.open.clear()
        running = pool.submit(api.chat, ignore_eos=True)
        wait_for(lambda: api.service.dispatcher.open)
        api.server.handle_exit(signal.SIGTERM, None)
        assert api.get("/health").json()["status"] == "stopping"
        assert "shutting down" in api.refused(CHAT, 503, **ENDLESS)["message"]
        backend.open.set()
        assert running.result()["usage"]["completion_tokens"] == 8
        wait_for(lambda: not api.thread.is_alive(), 10)


def test_what_runs_past_the_deadline_gets_an_error_and_no_finish(model, backend):
    backend.delay = 0.1
    with (
        serving(model, shutdown_timeout=0.2) as api,
        api.stream("POST", CHAT, json=ENDLESS | {"stream": True}) as reply,
    ):
        api.server.handle_exit(signal.SIGTERM, None)
        *chunks, last = parse_frames(reply.read().decode())
        assert "shut down" in last["error"]["message"]
        assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
        wait_for(lambda: not api.thread.is_alive(), 10)


def test_a_dead_device_shows_in_health_and_ends_the_server(tiny_model):
    with load_steered(tiny_model) as model, serving(model) as api:
        expected = {"status": "ready", "model": "tiny", "backend": "torch", "device": "cpu", "dtype": "float32"}
        assert expected.items() <= api.get("/health").json().items()
        model.backend.dead = True
        assert "on fire" in api.refused(CHAT, 503, **ENDLESS)["message"]
        health = api.get("/health")
        assert (health.status_code, health.json()["status"]) == (503, "failed")
        assert "on fire" in health.json()["error"]
        wait_for(lambda: not api.thread.is_alive(), 10)
