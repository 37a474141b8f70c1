"""The one thread that owns the model. It talks to `client.Engine` in the messages of `pipe`."""

import logging
import selectors
import time
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection

from papagan.engine.pipe import Cancel, Close, Ended, Loaded, Progress, Submit, ToWorker
from papagan.engine.scheduler import Scheduler
from papagan.errors import EngineStopped, PapaganError

log = logging.getLogger(__name__)

_STATS_INTERVAL = 0.1  # seconds; counting shared pages is too slow for every step of a fast device


def work(connection: Connection, build: Callable[[], Scheduler]) -> None:
    reason: PapaganError = EngineStopped("The engine was closed.")
    try:
        with closing(build()) as scheduler:
            scheduler.check_model()
            with suppress(EOFError, ConnectionError):
                connection.send(Loaded(scheduler.backend.info, scheduler.backend.limits.step_tokens))
                _serve(connection, scheduler)
    except PapaganError as error:
        reason = error
    except Exception as error:
        log.exception("The engine failed.")
        reason = EngineStopped(f"The engine failed: {type(error).__name__}: {error}")
    with suppress(OSError):
        connection.send(Ended(reason))


def _serve(connection: Connection, scheduler: Scheduler) -> None:
    has_message = _poller(connection)
    counted = 0.0
    while True:
        changed = False
        while not (scheduler.busy or changed) or has_message():
            message: ToWorker = connection.recv()
            match message:
                case Submit(requests):
                    scheduler.add(requests)
                case Cancel(ids):
                    for number in ids:
                        scheduler.cancel(number)
                case Close():
                    return
            changed = True
        events = scheduler.step()
        if not scheduler.busy or time.monotonic() - counted > _STATS_INTERVAL:
            connection.send(Progress(events, scheduler.stats()))
            counted = time.monotonic()
        elif events:
            connection.send(Progress(events, None))


def _poller(connection: Connection) -> Callable[[], object]:
    """`Connection.poll` builds a selector for each call, which takes as long as planning a step."""
    if not hasattr(selectors, "PollSelector"):  # Windows
        return connection.poll
    selector = selectors.PollSelector()
    selector.register(connection, selectors.EVENT_READ)
    return lambda: selector.select(0)
