"""What all routes share: the models, the keys, the server's state, and the threads that read bodies."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Literal, TypeVar

from fastapi import Request

from papagan.errors import EngineStopped, QueueFull
from papagan_server.bodies import Body, parse
from papagan_server.catalog import Catalog, Served, Task
from papagan_server.dispatch import Dispatcher
from papagan_server.keys import Caller, Keys
from papagan_server.metrics import Metrics
from papagan_server.settings import Settings

B = TypeVar("B", bound=Body)
T = TypeVar("T")

_LARGE_BODY = 32 * 1024
_NOT_READY = {
    "loading": "The model is still loading.",
    "stopping": "The server is shutting down.",
    "failed": "The model has failed, and the server is about to exit.",
}


class Lane:
    """Threads for one kind of work. A key holds only so many places in the line, and never all of the threads."""

    def __init__(self, threads_for_a_key: int, places_for_a_key: int) -> None:
        self._pool = ThreadPoolExecutor(2 * threads_for_a_key, "papagan-lane")
        self._threads, self._places = threads_for_a_key, places_for_a_key
        self._held: Counter[Caller] = Counter()
        self._turns: dict[Caller, asyncio.Semaphore] = {}

    @contextmanager
    def place(self, caller: Caller) -> Iterator[None]:
        if self._held[caller] >= self._places:
            raise QueueFull("The server is busy reading other requests. Try again shortly.")
        if not self._held[caller]:
            self._turns[caller] = asyncio.Semaphore(self._threads)
        self._held[caller] += 1
        try:
            yield
        finally:
            self._held[caller] -= 1
            if not self._held[caller]:
                del self._held[caller], self._turns[caller]

    async def run(self, caller: Caller, work: Callable[[], T]) -> T:
        """The caller holds a place."""
        async with self._turns[caller]:
            return await asyncio.get_running_loop().run_in_executor(self._pool, work)


class Service:
    def __init__(self, settings: Settings, keys: Keys, catalog: Catalog) -> None:
        self.settings, self.keys, self.catalog = settings, keys, catalog
        self.started = int(time.time())
        self.stopping = False
        self.open_requests = 0
        self.demo_awaited = False  # a visitor waits for the demo to load
        self.metrics = Metrics(catalog, lambda: self.status == "ready", lambda: self.open_requests)
        self.dispatcher = Dispatcher()
        # Slow kinds of work have lanes of their own, so they hold up neither the model nor ordinary requests.
        self._small_bodies, self._large_bodies = Lane(2, 4096), Lane(1, 64)
        self.grammars = Lane(2, 1024)

    @property
    def status(self) -> Literal["loading", "ready", "failed", "stopping"]:
        if self.catalog.load_error is not None or self.catalog.failure:
            return "failed"
        if self.stopping:
            return "stopping"
        return "ready" if self.catalog.served else "loading"

    def check_ready(self) -> None:
        status = self.status
        if status != "ready":
            raise EngineStopped(_NOT_READY[status])

    def find(self, name: str, task: Task) -> Served:
        self.check_ready()
        return self.catalog.find(name, task)

    async def read(self, request: Request, kind: type[B], task: Task, work: Callable[[B, Served], T]) -> T:
        """Read the request's body as `kind`, and hand it to `work` with the model that it names, off the event loop."""
        self.check_ready()
        caller, lane, raw = caller_of(request), self._small_bodies, bytearray()

        def parse_and_work() -> T:
            body = parse(raw, kind)
            return work(body, self.catalog.find(body.model, task))

        with ExitStack() as places:
            places.enter_context(lane.place(caller))
            async for chunk in request.stream():
                raw += chunk
                if len(raw) > _LARGE_BODY and lane is self._small_bodies:
                    lane = self._large_bodies
                    places.enter_context(lane.place(caller))
            return await lane.run(caller, parse_and_work)


def service_of(request: Request) -> Service:
    return request.app.state.service


def caller_of(request: Request) -> Caller:
    return request.scope["state"]["caller"]
