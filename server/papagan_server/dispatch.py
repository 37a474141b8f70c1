"""A request's answers on their way from the engine's thread to the event loop. Every token passes here."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from functools import partial

from papagan.engine.client import Engine
from papagan.engine.request import Event, Request, Result
from papagan_server.errors import ApiError
from papagan_server.keys import Caller
from papagan_server.metrics import Metrics

_BACKLOG = 32  # events of whole replies that may wait, and so how far the metrics can lag
_FRAME = 0.004  # seconds for which tokens that come faster than this are gathered into one chunk


class Dispatcher:
    """Wakes the event loop once for all the events that are waiting: waking and writing cost far more than an event."""

    def __init__(self) -> None:
        self.open: set[Inbox] = set()
        self._events: deque[tuple[Inbox, Event, float]] = deque()
        self._due = False  # whether a tick is coming
        self._ticked = 0.0

    def post(self, inbox: "Inbox", event: Event) -> None:
        """Runs on an engine's thread. An answer's end, and a stream's first token, wait for no tick."""
        self._events.append((inbox, event, time.perf_counter()))
        if event.finish or (inbox.streams and not inbox.generated):
            inbox.loop.call_soon_threadsafe(self._deliver)
        elif not self._due and (inbox.streams or len(self._events) >= _BACKLOG):
            self._due = True
            inbox.loop.call_soon_threadsafe(self._tick)

    def _tick(self) -> None:
        before, self._ticked = self._ticked, time.perf_counter()
        if self._events and self._ticked - before < 2 * _FRAME:
            asyncio.get_running_loop().call_later(_FRAME, self._tick)
        else:
            self._due = False
        self._deliver()

    def _deliver(self) -> None:
        for _ in range(len(self._events)):
            inbox, event, when = self._events.popleft()
            inbox.add(event, when)


class Inbox:
    """One HTTP request's events. The engine never waits for a client: what a slow one has not taken adds up here."""

    def __init__(self, dispatcher: Dispatcher, metrics: Metrics, caller: Caller) -> None:
        self.loop = asyncio.get_running_loop()
        self.error: ApiError | None = None
        self.unfinished = 0
        self.generated = 0
        self.streams = False
        self._dispatcher, self._metrics, self._caller = dispatcher, metrics, caller
        self._arrived = time.perf_counter()
        self._gained: dict[int, Result] = {}  # by the engine's id, as is the next
        self._last_token: dict[int, float] = {}
        self._begun: set[int] = set()
        self._waiter: asyncio.Future[None] | None = None

    def submit(self, engine: Engine, requests: Sequence[Request], *, streams: bool) -> None:
        """Runs off the event loop, which may see events before this returns."""
        self._engine, self._requests = engine, requests
        self.unfinished, self.streams = len(requests), streams
        self._ids = engine.submit(requests, partial(self._dispatcher.post, self))

    def __enter__(self) -> None:
        self._dispatcher.open.add(self)

    def __exit__(self, *_: object) -> None:
        """Cancels what is unfinished."""
        self._dispatcher.open.discard(self)
        if self.unfinished:
            self._engine.cancel(self._ids)
            self._metrics.finished.labels("cancelled").inc(self.unfinished)
            self.unfinished = 0
        elif self.error is None:
            self._metrics.duration.observe(time.perf_counter() - self._arrived)

    def add(self, event: Event, now: float) -> None:
        if not self.unfinished:
            return  # it was on its way when the request was cancelled
        gained = self._gained.get(event.id)
        if gained is None:
            gained = self._gained[event.id] = Result()
        gained.add(event)
        if event.tokens:
            self._count_tokens(event.id, len(event.tokens), now)
        if event.finish:
            self.unfinished -= 1
            self._metrics.finished.labels(event.finish).inc()
        if event.finish == "error":
            gained.finish = None  # the failure follows, and no normal finish may come before it
            self.fail(self._as_error(event))
        if self.streams or not self.unfinished:
            self._wake()

    def _count_tokens(self, number: int, count: int, now: float) -> None:
        self.generated += count
        self._caller.spend(count)
        self._metrics.generated_tokens.inc(count)
        last = self._last_token.get(number)
        if last is None:
            self._metrics.first_token.observe(now - self._arrived)
        else:
            self._metrics.between_tokens.observe((now - last) / count)
        self._last_token[number] = now

    def _as_error(self, event: Event) -> ApiError:
        message = event.error or "The model failed."
        if event.param:  # the request's own fault, such as a schema too hard to follow; an SDK would retry a 500
            return ApiError(400, message, param=event.param)
        return ApiError(503 if self._engine.stopped.is_set() else 500, message)

    def fail(self, error: ApiError) -> None:
        self.error = self.error or error
        self._wake()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    async def take(self) -> list[tuple[int, Result]]:
        """What each request has gained since the last call, by index: at once for a stream, else when all are done."""
        if self.unfinished and self.error is None and not (self.streams and self._gained):
            self._waiter = self.loop.create_future()
            await self._waiter
        gained, self._gained = self._gained, {}
        taken = [(number - self._ids[0], result) for number, result in gained.items()]
        for index, result in taken:
            if index not in self._begun:
                self._begun.add(index)
                self._metrics.prompt_tokens.inc(len(self._requests[index].prompt))
                self._metrics.cached_tokens.inc(result.cached_tokens)
        return taken
