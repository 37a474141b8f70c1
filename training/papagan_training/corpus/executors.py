"""Sharing one pass's tasks among workers, on this machine or on a cluster."""

import multiprocessing
import os
import shutil
import signal
import threading
import traceback
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError, needs_extra
from papagan.files import write_aside
from papagan_training.corpus.settings import CleanSettings

# Does its share of a pass, yielding after each piece of work that it saves.
Task = Callable[[list[Any]], Iterator[None]]


def _do_share(task: Task, shares: list[list[Any]], launch: Path, rank: int) -> None:
    """All ranks stop once `launch` is gone, or one of them has failed."""
    running = launch / "running"
    steps = task(shares[rank])
    try:
        while running.exists() and next(steps, True) is None:
            pass
    except Exception as error:
        expected = isinstance(error, PapaganError | OSError)
        with write_aside(launch / f"error-{rank}") as draft:
            draft.write_text(str(error) if expected else traceback.format_exc(), "utf-8", "replace")
        running.unlink(missing_ok=True)


class Runner:
    """Holds the worker processes or the cluster from one pass to the next."""

    def __init__(self, settings: CleanSettings, work: Path, stack: ExitStack) -> None:
        self._launches, self._stack = work / "launches", stack
        self._pool: ProcessPoolExecutor | None = None
        self._cluster = None
        # This also stops whatever a killed run left going.
        shutil.rmtree(self._launches, ignore_errors=True)
        if settings.executor != "local":
            with needs_extra("train"):
                from papagan_training.corpus.clusters import Cluster
            self._cluster = Cluster(settings, stack)
        self.workers: int = self._cluster.workers if self._cluster else settings.workers or _cores()

    def run(self, task: Task, units: list[Any], done: Callable[[Any], bool], parallel: bool = True) -> None:
        """Do the units that are not done yet. Without `parallel`, a local run starts no process."""
        units = [unit for unit in units if not done(unit)]
        if not units:
            return
        # Local tasks cost nothing to start, so more of them even out the load.
        count = min(len(units), self.workers * (1 if self._cluster else 4))
        launch = self._launches / uuid.uuid4().hex
        launch.mkdir(parents=True)
        (launch / "running").touch()
        work = partial(_do_share, task, [units[rank::count] for rank in range(count)], launch)
        try:
            if self._cluster:
                self._cluster.run(work, count, launch)
            else:
                self._run_here(work, count, parallel)
        finally:
            (launch / "running").unlink(missing_ok=True)
        for error in sorted(launch.glob("error-*")):
            message = error.read_text(encoding="utf-8")
            shutil.rmtree(launch, ignore_errors=True)  # The message may quote the input, unmasked.
            raise PapaganError(message)
        if not all(map(done, units)):
            raise PapaganError(
                f"Some workers stopped early; their logs are in {launch}. Every machine must see the inputs and --out "
                "at the same paths. Run the command again to go on from here."
            )

    def _run_here(self, work: Callable[[int], None], ranks: int, parallel: bool) -> None:
        """datatrove's local executor waits for ever if a worker is killed, and starts afresh for every pass."""
        each = self._processes().map if parallel and min(ranks, self.workers) > 1 else map
        try:
            list(each(work, range(ranks)))
        except BrokenProcessPool:
            raise PapaganError(
                "A worker process died, perhaps for lack of memory. "
                "Run the command again, with fewer --workers, to go on from here."
            ) from None

    def _processes(self) -> ProcessPoolExecutor:
        if self._pool is None:
            pool = ProcessPoolExecutor(self.workers, multiprocessing.get_context("spawn"), _end_with_parent)
            self._pool = self._stack.enter_context(pool)
        return self._pool


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _end_with_parent() -> None:
    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    # Ctrl-C reaches every process; the parent answers it, and the workers stop after their block.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
