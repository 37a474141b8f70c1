"""The server's life: take the port, load the models while answering `/health`, serve, and stop."""

import errno
import logging
import multiprocessing
import signal
import socket
import sys
import threading

from papagan.errors import PapaganError
from papagan.options import Options
from papagan_server.catalog import Catalog
from papagan_server.keys import Keys
from papagan_server.settings import Settings

log = logging.getLogger(__name__)

_HEAD_START = 0.5  # seconds for which the loader has the interpreter to itself


def run(settings: Settings, options: Options) -> None:
    """Returns after SIGTERM or Ctrl-C. Raises if a model does not load, or fails later."""
    keys, catalog = Keys(settings), Catalog(settings)
    with _listen(settings.host, settings.port) as listener:
        url = _own_url(settings.host, listener)
        log.info("Listening on %s. Loading %s ...", url, ", ".join(model.location for model in settings.models))
        if settings.web:
            # Gradio and the loader both need this, and two threads must not import one package at once.
            import huggingface_hub.file_download  # noqa: F401
        sys.setswitchinterval(0.0005)  # a busy thread costs any other this much at each of its reads and writes
        if settings.keys_file:  # the models' processes inherit this; the server unblocks it once it can reload
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        threading.Thread(target=catalog.load, args=(options,), name="papagan-load", daemon=True).start()
        try:
            # The web framework is imported only now, while the first model's process is already starting.
            catalog.located.wait(_HEAD_START)
            from papagan_server.server import Server
            from papagan_server.service import Service

            service = Service(settings, keys, catalog)
            server = Server(service, url)
            if settings.keys_file:
                signal.signal(signal.SIGHUP, server.handle_reload)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
            server.run([listener])
        finally:
            catalog.close()
            # One that is still loading, or hangs in its device, would hold up our exit.
            for child in multiprocessing.active_children():
                child.kill()
    if catalog.load_error is not None and not service.stopping:
        raise catalog.load_error
    if catalog.failure:
        raise PapaganError(f"The model stopped, so the server exits: {catalog.failure}")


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
