"""Progress bars for work that other processes or machines are doing."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import Progress

from papagan_training.common import display

logger = logging.getLogger(__name__)
_LOG_EVERY = 60


@contextmanager
def progress(label: str, total: int | None, done: Callable[[], int]) -> Iterator[None]:
    """Poll `done` while the block runs. `total` may be a guess. Without a terminal, log a line a minute."""
    finished = threading.Event()

    def poll(bar: Progress) -> None:
        task = bar.add_task(label, total=total, completed=done())
        logged, pause = time.monotonic(), 0.5
        while not finished.wait(pause):
            started = time.monotonic()
            count = done()
            # Counting files on a shared disk can be slow.
            pause = max(0.5, 20 * (time.monotonic() - started))
            bar.update(task, completed=count, total=total and max(total, count + 1))
            left = bar.tasks[0].time_remaining
            if bar.disable and left and started - logged > _LOG_EVERY:
                logger.info("%s: %.0f%%, about %.0f min left.", label, bar.tasks[0].percentage, left / 60)
                logged = started

    with display.progress() as bar:
        bar.speed_estimate_period = 600  # A large block takes many seconds.
        thread = threading.Thread(target=poll, args=(bar,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
