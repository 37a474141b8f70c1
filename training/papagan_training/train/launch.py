"""`--processes N`: one command as several processes on this machine. No torch here.

torchrun starts the same processes, but buries their errors under its own traceback and cuts a slow save short.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import current_thread, main_thread

from papagan.errors import PapaganError
from papagan.machine import usable_cores

RENDEZVOUS = "PAPAGAN_RENDEZVOUS"  # a file through which the processes find each other
_GRACE_SECONDS = 10  # for the others to say why they stop, once one has


def launched() -> tuple[int, int]:
    """This process's rank and the number of processes, from torchrun's variables or ours."""
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def launch(arguments: Sequence[str], processes: int, stdout: int | None = None) -> int:
    """Run `papagan ARGUMENTS` in so many processes, and return the exit code of the first that failed, or 0."""
    defaults = {
        "OMP_NUM_THREADS": str(max(1, usable_cores() // processes)),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    children: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int) -> None:
        for child in children:
            child.send_signal(number)

    with on_stop_signals(pass_on), ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="papagan-train-"))
        shared = defaults | os.environ | dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(processes))
        shared[RENDEZVOUS] = f"file://{Path(scratch) / 'store'}"
        for rank in range(processes):
            own = shared | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
            child = subprocess.Popen([sys.executable, "-m", "papagan", *arguments], env=own, stdout=stdout)
            children.append(stack.enter_context(child))
            stack.callback(child.kill)  # one that waits for a dead process would never end
        code = _wait(children)
    if code < 0:
        raise PapaganError(
            f"A process was ended by {signal.Signals(-code).name}, which may mean that memory ran out. "
            "Run the same command to go on from the last checkpoint."
        )
    return code


def _wait(children: Sequence[subprocess.Popen[bytes]]) -> int:
    code, deadline = 0, float("inf")
    while time.monotonic() < deadline:
        codes = [child.poll() for child in children]
        if not code and any(codes):
            code = next(filter(None, codes))
            deadline = time.monotonic() + _GRACE_SECONDS
        if None not in codes:
            break
        time.sleep(0.1)
    return code


@contextmanager
def on_stop_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """SIGTERM and Ctrl-C go to `handle` meanwhile. Python delivers them to the main thread alone."""
    numbers = (signal.SIGTERM, signal.SIGINT) if current_thread() is main_thread() else ()
    before = {number: signal.signal(number, lambda caught, _: handle(caught)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
