"""What all routes share: the model once it is loaded, its names, and the server's state."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, TypeVar

from fastapi import Request

from papagan.api import Model
from papagan.errors import EngineStopped, QueueFull
from papagan_server.bodies import Body, parse
from papagan_server.errors import ApiError, quoted
from papagan_server.generation import Dispatcher
from papagan_server.metrics import Metrics
from papagan_server.settings import Settings

B = TypeVar("B", bound=Body)
T = TypeVar("T")

ANY_MODEL = "papagan"
_LARGE_BODY = 64 * 1024


class _Lane:
    """Threads for parsing and tokenising, with a bound on the bodies that wait for them."""

    def __init__(self, threads: int, capacity: int) -> None:
        self._pool = ThreadPoolExecutor(threads, "papagan-prepare")
        self._room = capacity

    async def run(self, work: Callable[[], T]) -> T:
        if not self._room:
            raise QueueFull("The server is busy reading other requests. Try again shortly.")
        self._room -= 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, work)
        finally:
            self._room += 1


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        path = Path(settings.model).expanduser()
        # A local model goes by its last name: clients have no business with this machine's folders.
        self.names = settings.served_names or (path.absolute().name if path.exists() else settings.model,)
        self.started = int(time.time())
        self.model: Model | None = None
        self.load_error: Exception | None = None
        self.stopping = False
        self.open_requests = 0
        self.metrics = Metrics(self)
        self.dispatcher = Dispatcher()
        # Large bodies take turns on one thread, so they hold up neither the model nor ordinary requests.
        self._small, self._large = _Lane(2, 4096), _Lane(1, 64)

    @property
    def status(self) -> Literal["loading", "ready", "failed", "stopping"]:
        if self.load_error is not None or (self.model and self.model.engine.failure):
            return "failed"
        return "stopping" if self.stopping else "ready" if self.model else "loading"

    def ready_model(self) -> Model:
        if (status := self.status) == "ready" and self.model:
            return self.model
        reasons = {"loading": "The model is still loading.", "stopping": "The server is shutting down."}
        raise EngineStopped(reasons.get(status, "The model has failed, and the server is about to exit."))

    def check_name(self, name: str) -> None:
        if name not in (*self.names, ANY_MODEL, self.settings.model, ""):
            known = ", ".join(dict.fromkeys([*self.names, ANY_MODEL]))
            message = f"The model {quoted(name)} is not served here. Use one of: {known}."
            raise ApiError(404, message, param="model", code="model_not_found")

    async def prepare(self, request: Request, kind: type[B], work: Callable[[B, Model], T]) -> T:
        """Read the request's body as `kind` and hand it to `work`, off the event loop."""
        model = self.ready_model()
        raw = await request.body()

        def parse_and_work() -> T:
            body = parse(raw, kind)
            self.check_name(body.model)
            return work(body, model)

        return await (self._large if len(raw) > _LARGE_BODY else self._small).run(parse_and_work)


def service_of(request: Request) -> Service:
    return request.app.state.service
