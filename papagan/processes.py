"""Child processes that hold a model, and that only their parent ends."""

import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any


def start_child(serve: Callable[..., None], *arguments: Any) -> tuple[BaseProcess, Connection]:
    """Run `serve(connection, *arguments)` in a new interpreter. Returns the process and our end of the connection."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_run, args=(serve, theirs, *arguments), daemon=True)
    process.start()
    theirs.close()
    return process, ours


def _run(serve: Callable[..., None], *arguments: Any) -> None:
    # A terminal or a supervisor signals the whole group; the parent decides when running requests end.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):  # Windows has no SIGHUP
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    serve(*arguments)
