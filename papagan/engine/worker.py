"""The one thread that owns the model. It talks to `client.Engine` through a pipe.

In: {id: request} to add, [id] to cancel, None to stop.
Out: `EngineInfo` once loaded, then (events, stats) after each step, and last an exception that says why it ended.
"""

import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection

import torch

from papagan.engine.scheduler import Scheduler
from papagan.errors import EngineStopped, PapaganError

log = logging.getLogger(__name__)

_STATS_INTERVAL = 0.1  # seconds; counting shared pages is too slow for every step of a fast device


def work(connection: Connection, build: Callable[[], Scheduler]) -> None:
    reason: PapaganError = EngineStopped("The engine was closed.")
    try:
        with torch.inference_mode():
            scheduler = build()
            with closing(scheduler.backend), suppress(EOFError, ConnectionError):
                connection.send(scheduler.backend.info)
                _serve(connection, scheduler)
    except PapaganError as error:
        reason = error
    except Exception as error:
        log.exception("The engine failed.")
        reason = EngineStopped(f"The engine failed: {type(error).__name__}: {error}")
    with suppress(OSError):
        connection.send(reason)


def _serve(connection: Connection, scheduler: Scheduler) -> None:
    stats, counted = scheduler.stats(), 0.0
    while True:
        changed = False
        while not (scheduler.busy or changed) or connection.poll():
            message = connection.recv()
            if message is None:
                return
            for number in message:
                if isinstance(message, dict):
                    scheduler.add(number, message[number])
                else:
                    scheduler.cancel(number)
            changed = True
        events = scheduler.step()
        if stale := not scheduler.busy or time.monotonic() - counted > _STATS_INTERVAL:
            stats, counted = scheduler.stats(), time.monotonic()
        if events or stale:
            connection.send((events, stats))
