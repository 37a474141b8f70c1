"""The engine as its callers see it. The work happens in `worker`, on a thread or in a process of its own."""

import itertools
import logging
import multiprocessing
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from papagan.engine.admission import Submission, check_queue, check_request
from papagan.engine.constraint import Constraint
from papagan.engine.pipe import Cancel, Close, Ended, Loaded, Progress, Submit, ToClient, ToWorker
from papagan.engine.request import EngineInfo, Event, Request, Stats
from papagan.errors import EngineStopped
from papagan.processes import start_child

log = logging.getLogger(__name__)

Sink = Callable[[Event], None]

# The watchdog gives a step this long, and the time that a full one would take on a very slow machine.
STEP_SECONDS = 30.0
_SLOWEST_FLOPS = 5e9
_TICK = 0.5  # seconds


def _work(connection: Connection, build: Callable[[], Any]) -> None:
    with connection:  # closed whatever happens, so that the client never waits on a worker that is gone
        from papagan.engine.worker import work  # a caller in another process never pays for its imports

        work(connection, build)


class Engine:
    """Thread-safe once loaded. `build` makes the scheduler where it will run, so with `own_process` it must pickle."""

    info: EngineInfo

    def __init__(
        self,
        build: Callable[[], Any],
        *,
        max_queue: int | None = None,
        own_process: bool = False,
        adapters: Collection[str] = (),
    ) -> None:
        """Starts the worker. The caller can do other work before `wait_until_loaded`."""
        self.stats = Stats()
        self.failure: str | None = None  # why the engine stopped by itself
        self.stopped = threading.Event()
        self.check_constraint: Callable[[Constraint, str | None], None] | None = (
            None  # refuses early what the worker would
        )
        self._max_queue, self._own_process, self._adapters = max_queue, own_process, adapters
        self._open: dict[int, tuple[Sink, Submission]] = {}
        self._ids = itertools.count()
        self._lock = threading.Lock()
        self._closing = False
        self._silent_ticks = 0
        self._unanswered = False  # the worker answers every message, so a hang shows even if its clients give up
        # A full pipe blocks its writer until the worker's step ends; callers must not wait for that.
        self._sender = ThreadPoolExecutor(1, "papagan-send")
        self._receiver = threading.Thread(target=self._receive, name="papagan-receive", daemon=True)
        self._worker: Any
        if own_process:
            self._worker, self._connection = start_child(_work, build)
        else:
            self._connection, theirs = multiprocessing.Pipe()
            self._worker = threading.Thread(target=_work, args=(theirs, build), name="papagan-engine", daemon=True)
            self._worker.start()

    def wait_until_loaded(self) -> EngineInfo:
        try:
            first: Loaded | Ended = self._connection.recv()
        except (EOFError, OSError):
            first = Ended(EngineStopped("The engine ended while loading the model; it may have run out of memory."))
        if isinstance(first, Ended):
            self.abort()  # a process whose device has failed may never exit by itself
            self._worker.join()
            raise first.reason
        self.info = first.info
        self._receiver.start()
        if self._own_process:  # a thread could not be ended
            on_cpu = self.info.device == "cpu"
            flops = _SLOWEST_FLOPS if on_cpu else 100 * _SLOWEST_FLOPS
            patience = STEP_SECONDS + 2 * self.info.parameters * first.step_tokens / flops
            threading.Thread(target=self._watch, args=(patience,), name="papagan-watchdog", daemon=True).start()
        return self.info

    def abort(self) -> None:
        """Give up on a worker that is still loading."""
        self._connection.close()
        if self._own_process:
            self._worker.kill()
            self._worker.join()

    def check(self, request: Request) -> None:
        """Raise `RequestError` unless the request can run. Long prompts and schemas take a while: `submit` calls it."""
        check_request(request, self.info, self._adapters)
        if request.constraint is not None and self.check_constraint is not None:
            self.check_constraint(request.constraint, request.adapter)

    def submit(self, requests: Sequence[Request], sink: Sink) -> list[int]:
        """Admit all of the requests or none, and return their ids, which are consecutive. They get one fair share.

        `sink` gets their events on the engine's receiving thread, perhaps before this returns; it must not block.
        Raises `RequestError`, `QueueFull` or `EngineStopped`.
        """
        if not requests:
            return []
        # The caller may change its lists later. Choices keep sharing one.
        prompts = {id(request.prompt): request.prompt for request in requests}
        copies = {key: list(prompt) for key, prompt in prompts.items()}
        requests = [replace(request, prompt=copies[id(request.prompt)]) for request in requests]
        for request in requests:
            self.check(request)
        submission = Submission(requests[0].owner, len(requests))
        with self._lock:
            if self._closing or self.stopped.is_set():
                raise EngineStopped(self.failure or "The engine is closed.")
            if self._max_queue is not None:
                held = {each for _, each in self._open.values()}
                check_queue(list(held), submission, self.info.sequences + self._max_queue)
            numbered = {next(self._ids): request for request in requests}
            self._open |= dict.fromkeys(numbered, (sink, submission))
            self._sender.submit(self._send, Submit(numbered))
        return list(numbered)

    def cancel(self, ids: Sequence[int]) -> None:
        """Drop these requests, queued or running. Finished ones are passed over."""
        with self._lock:
            live = [number for number in dict.fromkeys(ids) if number in self._open]
            for number in live:
                self._forget(number)
            if live and not self._closing:
                self._sender.submit(self._send, Cancel(live))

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
        self._send(Close())
        self._receiver.join()
        self._worker.join()
        self._connection.close()

    def _send(self, message: ToWorker) -> None:
        self._unanswered = True
        with suppress(OSError):  # the receiver reports a dead worker
            self._connection.send(message)

    def _receive(self) -> None:
        reason = "The engine's process ended."
        with suppress(EOFError, OSError):
            message: ToClient = self._connection.recv()
            while isinstance(message, Progress):
                self._silent_ticks, self._unanswered = 0, False
                self.stats = message.stats or self.stats
                for event in message.events:
                    self._deliver(event)
                message = self._connection.recv()
            if isinstance(message, Ended):
                reason = str(message.reason)
        self._stop(reason)

    def _stop(self, reason: str) -> None:
        with self._lock:
            if self.stopped.is_set():
                return
            self.failure = None if self._closing else reason
            self.stats = Stats()
            self.stopped.set()
            unfinished = list(self._open)
        for number in unfinished:
            self._deliver(Event(number, finish="error", error=self.failure or "The engine was closed."))

    def _watch(self, patience: float) -> None:
        """End a worker that has work and says nothing. Ticks are counted, so a suspended machine is no hang."""
        while not self.stopped.wait(_TICK):
            self._silent_ticks = self._silent_ticks + 1 if self._open or self._unanswered else 0
            if self._silent_ticks * _TICK > patience:
                self._stop(f"The engine hung: a step did not end within {patience:.0f} seconds.")
                self._worker.kill()

    def _forget(self, number: int) -> None:
        _, submission = self._open.pop(number)
        submission.unfinished -= 1

    def _deliver(self, event: Event) -> None:
        with self._lock:
            if event.id not in self._open:
                return
            sink, _ = self._open[event.id]
            if event.finish:
                self._forget(event.id)
        try:
            sink(event)
        except Exception:
            log.exception("A request's receiver failed; the request is cancelled.")
            self.cancel([event.id])
