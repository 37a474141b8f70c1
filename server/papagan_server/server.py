"""uvicorn, which also watches the models, the signals and the clients on each of its ten ticks a second."""

import gc
import logging
import socket
import time
from types import FrameType
from typing import cast

import uvicorn

from papagan.api import Model
from papagan.checkpoint.locate import MINI, MINI_NOTICE
from papagan.errors import PapaganError
from papagan_server.app import build_app
from papagan_server.connection import Connection
from papagan_server.errors import ApiError
from papagan_server.service import Service

log = logging.getLogger(__name__)

_LAST_WORDS = 1.0  # seconds for errors, and the ends of replies, to reach their clients
_SHOW_FAILURE = 3.0  # seconds more, for an open demo page to learn why the model did not load


class Server(uvicorn.Server):
    def __init__(self, service: Service, url: str) -> None:
        settings = service.settings
        config = uvicorn.Config(
            build_app(service, url),
            http=Connection,
            ws="none",
            log_level="warning",
            access_log=False,
            server_header=False,
            forwarded_allow_ips=settings.forwarded_allow_ips,
            timeout_keep_alive=settings.client_timeout,
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)
        self._service, self._url = service, url
        self._announced = ""
        self._reload_asked = False
        self._deadline = float("inf")  # for the requests that are running
        self._waits: dict[Connection, tuple[object, float]] = {}  # what each connection waits for, and since when

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second signal ends the wait."""
        self._deadline = time.monotonic() + (0 if self._service.stopping else self._service.settings.shutdown_timeout)
        self._service.stopping = True

    def handle_reload(self, sig: int, frame: FrameType | None) -> None:
        self._reload_asked = True

    async def on_tick(self, counter: int) -> bool:
        service, now = self._service, time.monotonic()
        status = service.status
        if status != self._announced:
            self._announced = status
            self._announce(status, now)
        if self._reload_asked:
            self._reload_keys()
        if counter % 10 == 0:
            self._drop_stalled_clients(now)
        if service.demo_awaited and service.catalog.load_error is not None:
            self._deadline = now - _LAST_WORDS + _SHOW_FAILURE
        if now >= self._deadline:
            for generation in service.dispatcher.open:
                generation.fail(ApiError(503, "The server shut down before this answer was finished."))
        drained = status == "stopping" and not service.open_requests and not service.demo_awaited
        return await super().on_tick(counter) or drained or now >= self._deadline + _LAST_WORDS

    def _announce(self, status: str, now: float) -> None:
        service, settings = self._service, self._service.settings
        if status == "ready":
            gc.freeze()  # a full collection over all that was loaded would stall every stream
            self._announce_models()
        elif status == "stopping" and service.open_requests:
            log.info(
                "Stopping: %d running requests get up to %g seconds. Press Ctrl-C again to stop now.",
                service.open_requests,
                settings.shutdown_timeout,
            )
        elif status == "failed" and service.catalog.load_error is None:
            self._deadline = now
        elif status == "failed":
            self._deadline = now - _LAST_WORDS + (_SHOW_FAILURE if settings.web else 0)

    def _announce_models(self) -> None:
        settings, catalog = self._service.settings, self._service.catalog
        for source, model in zip(settings.models, catalog.loaded, strict=True):
            if not isinstance(model, Model):
                log.info("%s: %.0f M parameters, %s.", source.names[0], model.parameters / 1e6, model.backend)
            else:
                log.info("%s: %s", source.names[0], model.info)
        if any(model.path == MINI for model in catalog.language_models):
            log.info("%s", MINI_NOTICE.format(command="serve"))
        demo = f"Demo: {self._url}{settings.root_path}/  " if settings.web else ""
        names = ", ".join(name for name, served in catalog.served.items() if not served.alias_of)
        log.info("Ready. %sAPI: %s/v1  Model: %s", demo, self._url, names)

    def _reload_keys(self) -> None:
        self._reload_asked = False
        try:
            log.info("Keys reloaded: %d in use.", self._service.keys.reload())
        except (PapaganError, OSError) as error:
            log.error("The keys stay as they were: %s", error)

    def _connections(self) -> list[Connection]:
        return cast(list[Connection], list(self.server_state.connections))

    def _drop_stalled_clients(self, now: float) -> None:
        """uvicorn waits for ever on a client that does not finish its request, or does not read its reply."""
        waits = {}
        for connection in self._connections():
            wait = connection.waiting_on_client()
            if wait is None:
                continue
            before, since = self._waits.get(connection, (None, now))
            waits[connection] = (wait, since if wait == before else now)
            if wait == before and now - since >= self._service.settings.client_timeout:
                connection.transport.abort()
        self._waits = waits

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # The API's requests are over. What is left open is idle, or the demo's.
        for connection in self._connections():
            connection.transport.close()
        await super().shutdown(sockets)
