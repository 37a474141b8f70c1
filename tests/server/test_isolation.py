"""One client cannot stall or crash another. Progress is counted in steps and in order, never in seconds."""

import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from bench.unruly import VISITS, send
from papagan.api import Model
from papagan.options import Options
from tests.server.harness import CHAT, COMPLETIONS, HELLO, load_steered, serving, wait_for

CROWD = {"messages": HELLO, "n": 128, "ignore_eos": True, "stream": True}


@pytest.mark.parametrize("name", ["slow pattern", "long constant", "long pattern", "costly text"])
def test_a_costly_request_is_answered_or_refused_while_others_are_served(api, name):
    visit, expected = VISITS[name](random.Random(0)), api.chat()["choices"]
    with ThreadPoolExecutor() as pool:
        statuses = [pool.submit(send, api.port, "", visit) for _ in range(2 if name == "long pattern" else 1)]
        assert api.chat()["choices"] == expected
        assert all(status.result() in visit.expected for status in statuses)
    wait_for(api.idle)


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, "/v1/messages/count_tokens", "/tokenize"])
def test_a_text_far_too_long_is_refused_before_most_of_it_is_tokenised(api, model, monkeypatch, path):
    encoded, encode_parts = [], model.tokenizer.encode_parts
    monkeypatch.setattr(model.tokenizer, "encode_parts", lambda parts: encoded.extend(parts) or encode_parts(parts))
    text = "\u0f73" * 300_000
    body = {"prompt": text} if path in (COMPLETIONS, "/tokenize") else {"messages": [{"role": "user", "content": text}]}
    assert api.refused(path, **body)["code"] in ("context_length_exceeded", "too_large")
    assert 0 < len("".join(encoded)) < len(text) / 4


@pytest.mark.parametrize("key", ["a", "b"])
def test_a_short_request_does_not_wait_for_one_with_many_choices(tiny_model, key):
    with (
        load_steered(tiny_model, max_sequences=8, max_queue=256) as model,
        serving(model, api_keys=("a", "b")) as api,
        api.stream("POST", CHAT, json=CROWD, headers={"Authorization": "Bearer a"}),
    ):
        wait_for(lambda: model.backend.steps > 2)
        model.backend.delay, before = 0.01, model.backend.steps
        api.headers["Authorization"] = f"Bearer {key}"
        api.chat(max_tokens=4)
        assert model.backend.steps - before < 100  # one of the crowd's answers alone takes 250


def test_one_key_cannot_fill_the_queue_against_another(tiny_model):
    with load_steered(tiny_model, max_sequences=2, max_queue=4) as model, serving(model, api_keys=("a", "b")) as api:
        api.headers["Authorization"] = "Bearer a"
        model.backend.delay = 0.01
        with api.stream("POST", CHAT, json=CROWD):
            api.refused(CHAT, 429, **CROWD)
            api.headers["Authorization"] = "Bearer b"
            api.chat(max_tokens=2)


def test_a_step_that_hangs_shows_in_health_fails_its_requests_and_ends_the_server(tiny_model, monkeypatch):
    monkeypatch.setattr("papagan.engine.client.STEP_SECONDS", 2)
    others = set(multiprocessing.active_children())
    with Model(tiny_model, Options(threads=1), own_process=True) as model, serving(model) as api:
        (worker,) = set(multiprocessing.active_children()) - others
        psutil.Process(worker.pid).suspend()
        message = api.refused(CHAT, 503, messages=HELLO)["message"]
        health = api.get("/health")
        assert (health.status_code, health.json()["status"], health.json()["error"]) == (503, "failed", message)
        assert "hung" in message
        wait_for(lambda: not api.thread.is_alive(), 10)
