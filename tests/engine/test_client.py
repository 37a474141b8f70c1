"""The engine as its callers see it: failures show, and a full queue is shared."""

import multiprocessing
import os
import queue
import signal
import threading
import time

import pytest
from safetensors.numpy import load_file, save_file

import papagan
from papagan import api
from papagan.api import Model
from papagan.backends import build_scheduler
from papagan.engine import client
from papagan.engine.admission import Submission, check_queue
from papagan.engine.client import Engine
from papagan.engine.request import Request
from papagan.errors import EngineStopped, KernelsFailed, PapaganError, QueueFull
from papagan.options import Options
from papagan.sampling import Sampling
from tests import tiny
from tests.engine.fake import FakeBackend

GREEDY = Sampling(temperature=0)


def test_a_failed_step_is_survived_and_a_dead_device_is_not(schedule):
    backend = FakeBackend()
    engine = Engine(lambda: schedule(backend))
    engine.wait_until_loaded()
    for failures, finish in ((1, "error"), (0, "length"), (2, "error")):
        backend.failures = failures
        inbox = queue.Queue()
        engine.submit([Request([100], GREEDY, 1, ignore_eos=True)], inbox.put)
        assert inbox.get(timeout=30).finish == finish
    assert "the device broke" in engine.failure
    with pytest.raises(EngineStopped):
        engine.submit([Request([100])], print)
    engine.close()


def test_a_full_queue_refuses_and_a_cancellation_frees_it(schedule):
    backend, gate = FakeBackend(sequences=1), threading.Event()
    engine, inbox, request = Engine(lambda: schedule(backend), max_queue=1), queue.Queue(), Request([100], GREEDY, 1)
    engine.wait_until_loaded()
    step = backend.step
    backend.step = lambda *arguments: gate.wait() and step(*arguments)
    ids = engine.submit([request, request], lambda event: None)
    with pytest.raises(QueueFull):
        engine.submit([request], inbox.put)
    engine.cancel(ids)
    engine.submit([request], inbox.put)
    gate.set()
    assert inbox.get(timeout=30).finish
    engine.close()


def test_a_queue_that_one_side_filled_takes_the_others():
    large, many = [Submission("a", 128)], [Submission("a", 1) for _ in range(128)]
    check_queue(large, Submission("a", 1), 128)
    check_queue(many, Submission("b", 4), 128)
    for held, new in ((large, Submission("a", 128)), (many, Submission("a", 1)), (many * 2, Submission("b", 1))):
        with pytest.raises(QueueFull):
            check_queue(held, new, 128)


def test_the_watchdog_ends_a_worker_that_hangs_and_spares_one_that_idles(tiny_model, monkeypatch):
    monkeypatch.setattr(client, "STEP_SECONDS", 1.0)
    with Model(tiny_model, Options(), own_process=True) as model:
        time.sleep(1.6)
        assert model.engine.failure is None
        os.kill(model.engine._worker.pid, signal.SIGSTOP)
        with pytest.raises(PapaganError, match="hung"):
            model.chat("Selam")
        assert "hung" in model.engine.failure
    assert not model.engine._worker.is_alive()


def build_with_broken_kernels(path, options, assets):
    if not options.kernels:
        return build_scheduler(path, options, assets)
    if assets is None:  # in a process of its own, which the broken device then keeps from exiting
        threading.Thread(target=time.sleep, args=[600]).start()
    raise KernelsFailed("A kernel broke the device.")


def test_a_process_whose_kernels_failed_is_replaced_by_one_without_them(tiny_model, monkeypatch, caplog):
    monkeypatch.setattr(api, "build_scheduler", build_with_broken_kernels)
    with pytest.raises(KernelsFailed):  # the caller's own process cannot be replaced
        papagan.load(tiny_model)
    others = multiprocessing.active_children()
    with Model(tiny_model, Options(), own_process=True) as model:
        assert len(model.respond("Selam", max_tokens=3, ignore_eos=True).tokens) == 3
        assert len(set(multiprocessing.active_children()) - set(others)) == 1
    assert "A kernel broke the device. Starting again without them." in caplog.text


def test_a_model_that_gives_only_nan_is_refused(tmp_path, tiny_tokenizer):
    path = tiny.write_model(tmp_path / "nan", tiny_tokenizer) / "model.safetensors"
    weights = load_file(path)
    weights["model.norm.weight"][3] = float("nan")
    save_file(weights, path)
    with pytest.raises(PapaganError, match=r"not a number|NaN"):
        papagan.load(path.parent)
