"""The engine as its callers see it. The work happens in `worker`, on a thread or in a process of its own."""

import itertools
import logging
import multiprocessing
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from papagan.engine.request import MAX_TOP_LOGPROBS, EngineInfo, Event, Request, Stats
from papagan.errors import EngineStopped, QueueFull, RequestError

log = logging.getLogger(__name__)

Sink = Callable[[Event], None]


def _work(connection: Connection, build: Callable[[], Any], own_process: bool) -> None:
    if own_process:
        # A terminal or a supervisor signals the whole group; the parent decides when running requests end.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with connection:  # closed whatever happens, so that the client never waits on a worker that is gone
        from papagan.engine.worker import work  # torch loads here: a caller in another process never pays for it

        work(connection, build)


class Engine:
    """Thread-safe. `build` makes the scheduler where it will run, so with `own_process` it must pickle."""

    def __init__(self, build: Callable[[], Any], *, max_queue: int | None = None, own_process: bool = False) -> None:
        self.stats = Stats()
        self.failure: str | None = None  # why the engine stopped by itself
        self.stopped = threading.Event()
        self._max_queue = max_queue
        self._sinks: dict[int, Sink] = {}
        self._ids = itertools.count()
        self._lock = threading.Lock()
        self._closing = False
        self._connection, theirs = multiprocessing.Pipe()
        runner: Any = multiprocessing.get_context("spawn").Process if own_process else threading.Thread
        self._worker = runner(target=_work, args=(theirs, build, own_process), name="papagan-engine", daemon=True)
        self._worker.start()
        if own_process:
            theirs.close()
        self.info = self._wait_until_loaded()
        # A full pipe blocks its writer until the worker's step ends; callers must not wait for that.
        self._sender = ThreadPoolExecutor(1, "papagan-send")
        self._receiver = threading.Thread(target=self._receive, name="papagan-receive", daemon=True)
        self._receiver.start()

    def _wait_until_loaded(self) -> EngineInfo:
        try:
            first = self._connection.recv()
        except (EOFError, OSError):
            first = EngineStopped("The engine ended while loading the model; it may have run out of memory.")
        if isinstance(first, BaseException):
            self._connection.close()
            self._worker.join()
            raise first
        return first

    def check(self, request: Request) -> None:
        """Raise `RequestError` unless the request can run. Long prompts and schemas take a while: `submit` calls it."""
        length, context, vocab = len(request.prompt), self.info.context, self.info.vocab_size
        if length == 0:
            raise RequestError("The prompt is empty.", "prompt")
        if length + (request.max_tokens != 0) > context:
            raise RequestError(
                f"This model's maximum context length is {context} tokens. However, the prompt has {length} tokens"
                f"{', which leaves no room for an answer' if length == context else ''}. Shorten it.",
                "prompt",
                "context_length_exceeded",
            )
        for param, ids in (("prompt", request.prompt), ("logit_bias", request.sampling.logit_bias)):
            if (bad := next((i for i in ids if not isinstance(i, int) or not 0 <= i < vocab), None)) is not None:
                raise RequestError(f"Token id {bad!r} in {param} is outside the vocabulary (0 to {vocab - 1}).", param)
        if request.max_tokens is not None and request.max_tokens < 0:
            raise RequestError("max_tokens cannot be negative.", "max_tokens")
        if request.logprobs is not None and not 0 <= request.logprobs <= MAX_TOP_LOGPROBS:
            raise RequestError(f"Ask for 0 to {MAX_TOP_LOGPROBS} alternatives a token.", "logprobs")
        if request.score_from is not None and not 1 <= request.score_from <= length:
            raise RequestError("Scoring starts inside the prompt, after its first token.", "prompt")
        if request.json_schema is not None:
            from papagan.engine.grammar import compile_schema

            compile_schema(request.json_schema)

    def submit(self, requests: Sequence[Request], sink: Sink) -> list[int]:
        """Admit all of the requests or none, and return their ids, which are consecutive.

        `sink` gets their events on the engine's receiving thread, perhaps before this returns; it must not block.
        Raises `RequestError`, `QueueFull` or `EngineStopped`.
        """
        for request in requests:
            self.check(request)
        with self._lock:
            if self._closing or self.stopped.is_set():
                raise EngineStopped(self.failure or "The engine is closed.")
            # An idle engine takes any batch, or one larger than the queue could never be served.
            held = len(self._sinks)
            if self._max_queue is not None and held and held + len(requests) > self.info.sequences + self._max_queue:
                raise QueueFull(f"The server is busy with {held} requests. Try again shortly.")
            numbered = {next(self._ids): replace(request, prompt=list(request.prompt)) for request in requests}
            self._sinks |= dict.fromkeys(numbered, sink)
            self._sender.submit(self._send, numbered)
        return list(numbered)

    def cancel(self, ids: Sequence[int]) -> None:
        """Drop these requests, queued or running. Finished ones are passed over."""
        with self._lock:
            live = [number for number in ids if self._sinks.pop(number, None) is not None]
            if live and not self._closing:
                self._sender.submit(self._send, live)

    def close(self) -> None:
        """Stop after the current step. Unfinished requests get an error event."""
        if threading.current_thread() in (self._worker, self._receiver):  # a finaliser can run on any thread
            threading.Thread(target=self.close).start()
            return
        with self._lock:
            if self._closing:
                return
            self._closing = True
        self._sender.shutdown()
        self._send(None)
        self._receiver.join()
        self._worker.join()
        self._connection.close()

    def _send(self, message: dict[int, Request] | list[int] | None) -> None:
        with suppress(OSError):  # the receiver reports a dead worker
            self._connection.send(message)

    def _receive(self) -> None:
        reason = "The engine's process ended."
        with suppress(EOFError, OSError):
            while not isinstance(message := self._connection.recv(), BaseException):
                events, self.stats = message
                for event in events:
                    self._deliver(event)
            reason = str(message)
        with self._lock:
            self.failure = None if self._closing else reason
            self.stats = Stats()
            self.stopped.set()
            unfinished = list(self._sinks)
        for number in unfinished:
            self._deliver(Event(number, finish="error", error=self.failure or "The engine was closed."))

    def _deliver(self, event: Event) -> None:
        with self._lock:
            sink = self._sinks.pop(event.id, None) if event.finish else self._sinks.get(event.id)
        if sink is not None:
            try:
                sink(event)
            except Exception:
                log.exception("A request's receiver failed; the request is cancelled.")
                self.cancel([event.id])
