"""The server's life: take the port, load the model while answering `/health`, serve, and stop."""

import errno
import gc
import logging
import multiprocessing
import re
import socket
import sys
import threading
import time
from types import FrameType
from typing import Any

import uvicorn
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from papagan.api import Model
from papagan.checkpoint.locate import MINI, MINI_NOTICE
from papagan.errors import PapaganError
from papagan.options import Options
from papagan_server.app import build_app
from papagan_server.errors import ApiError
from papagan_server.service import Service
from papagan_server.settings import Settings

log = logging.getLogger(__name__)

_LAST_WORDS = 1.0  # seconds for errors, and the ends of replies, to reach their clients
_ENGINE_EXIT = 3.0  # seconds for the engine to end its step


def run(settings: Settings, options: Options) -> None:
    """Returns after SIGTERM or Ctrl-C. Raises if the model does not load, or fails later."""
    with _listen(settings.host, settings.port) as listener:
        url, service = _own_url(settings.host, listener), Service(settings)
        log.info("Listening on %s. Loading %s ...", url, settings.model)
        if settings.web:
            # Gradio and the loader both need this, and two threads must not import one package at once.
            import huggingface_hub.file_download  # noqa: F401
        threading.Thread(target=_load, args=(service, options), name="papagan-load", daemon=True).start()
        try:
            server = Server(service, url)
            sys.setswitchinterval(0.0005)  # a thread that reads a large body costs the loop this much at each write
            server.run([listener])
        finally:
            _stop_engine(service)
    if service.load_error is not None and not service.stopping:
        raise service.load_error
    if service.model and service.model.engine.failure:
        raise PapaganError(f"The model stopped, so the server exits: {service.model.engine.failure}")


def _listen(host: str, port: int) -> socket.socket:
    try:
        # For a name that has both kinds of address, IPv4 is the one that every client tries.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        listener = socket.create_server(address, family=family, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise PapaganError(f"Port {port} is taken. Stop what uses it, or choose another with --port.") from None
        raise PapaganError(f"Cannot listen on {host}, port {port}: {error}. Check --host and --port.") from None
    # Connections inherit this. Without it a token can wait 40 ms for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _own_url(host: str, listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    if address in ("0.0.0.0", "::"):
        host = "127.0.0.1"
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _load(service: Service, options: Options) -> None:
    try:
        model = Model(service.settings.model, options, own_process=True)
        import papagan.engine.grammar  # noqa: F401 (now, or the first request for JSON would stall the others)

        gc.freeze()  # a full collection over all that was imported would stall every stream
        service.model = model
    except Exception as error:
        service.load_error = error


def _stop_engine(service: Service) -> None:
    if service.model is not None:
        closer = threading.Thread(target=service.model.close, daemon=True)
        closer.start()
        closer.join(_ENGINE_EXIT)
    # One that is still loading, or hangs in its device, would hold up our exit.
    for child in multiprocessing.active_children():
        child.kill()


class _Http(AutoHTTPProtocol):  # type: ignore[valid-type, misc]
    """Java's HTTP client offers HTTP/2 with each request, and uvicorn's fast parser then loses the body."""

    _UPGRADE = re.compile(rb"\r\nupgrade:[^\r]*", re.IGNORECASE)

    def data_received(self, data: bytes) -> None:
        if self.cycle is None or self.cycle.response_complete:
            head, gap, body = data.partition(b"\r\n\r\n")
            data = self._UPGRADE.sub(b"", head) + gap + body
        super().data_received(data)


class Server(uvicorn.Server):
    """uvicorn, which also watches the model and the clients on each of its ten ticks a second."""

    def __init__(self, service: Service, url: str) -> None:
        settings = service.settings
        config = uvicorn.Config(
            build_app(service, url),
            http=_Http,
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
        self._deadline = float("inf")  # for the requests that are running
        self._waits: dict[Any, tuple[object, float]] = {}  # what each connection waits for, and since when

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second signal ends the wait."""
        self._deadline = time.monotonic() + (0 if self._service.stopping else self._service.settings.shutdown_timeout)
        self._service.stopping = True

    async def on_tick(self, counter: int) -> bool:
        service, now = self._service, time.monotonic()
        if (status := service.status) != self._announced:
            self._announced = status
            self._announce(status, now)
        if counter % 10 == 0:
            self._drop_stalled_clients(now)
        if now >= self._deadline:
            for generation in service.dispatcher.open:
                generation.fail(ApiError(503, "The server shut down before this answer was finished."))
        drained = status == "stopping" and not service.open_requests
        finished = drained or service.load_error is not None or now >= self._deadline + _LAST_WORDS
        return await super().on_tick(counter) or finished

    def _announce(self, status: str, now: float) -> None:
        service, settings = self._service, self._service.settings
        if status == "ready" and service.model:
            log.info("%s", service.model.info)
            if service.model.path == MINI:
                log.info("%s", MINI_NOTICE.format(command="serve"))
            demo = f"Demo: {self._url}{settings.root_path}/  " if settings.web else ""
            log.info("Ready. %sAPI: %s/v1  Model: %s", demo, self._url, service.names[0])
        elif status == "stopping" and service.open_requests:
            log.info(
                "Stopping: %d running requests get up to %g seconds. Press Ctrl-C again to stop now.",
                service.open_requests,
                settings.shutdown_timeout,
            )
        elif status == "failed":
            self._deadline = now

    def _drop_stalled_clients(self, now: float) -> None:
        """uvicorn waits for ever on a client that does not finish its request, or does not read its reply."""
        waits: dict[Any, tuple[object, float]] = {}
        for connection in list(self.server_state.connections):
            cycle, unsent = getattr(connection, "cycle", None), connection.transport.get_write_buffer_size()
            if unsent or cycle is None or cycle.more_body or cycle.response_complete:
                wait = (cycle, unsent, cycle and cycle.response_complete)
                before, since = self._waits.get(connection, (None, now))
                waits[connection] = (wait, since if wait == before else now)
                if now - waits[connection][1] >= self._service.settings.client_timeout:
                    connection.transport.abort()
        self._waits = waits

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # The API's requests are over. What is left open is idle, or a demo page's endless heartbeat.
        for connection in list(self.server_state.connections):
            connection.transport.close()
        await super().shutdown(sockets)
