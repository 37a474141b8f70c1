"""Keeps the engine full of rows, records each result as it comes, and writes them all in the input's order."""

import queue
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from papagan.api import Model
from papagan.encoders import Encoder
from papagan.errors import EngineStopped, PapaganError, QueueFull, RequestError
from papagan.files import write_aside
from papagan_training.batch.journal import Journal, check_output, file_digest, open_journal
from papagan_training.common.digests import digest
from papagan_training.common.display import progress
from papagan_training.common.readers import BrokenRow, Row

Result = dict[str, Any]
_ENCODER_ROWS = 256  # under way at once
_FAILURES_SHOWN = 5


class Started(NamedTuple):
    future: Future[Any]
    result: Callable[[Any], Result]  # from what the future gives


class Format(Protocol):
    """One kind of input, and its output."""

    def rows(self) -> Iterator[Row | BrokenRow]: ...

    def check(self) -> int:
        """Refuse an input of which no row could be answered, or else count its rows."""

    def start(self, model: Model | Encoder, row: Row) -> Started: ...

    def failure(self, row: Row | BrokenRow, error: PapaganError) -> Result: ...

    def write(self, path: Path, results: Iterator[Result]) -> None: ...


@dataclass
class Report:
    rows: int
    resumed: int = 0
    failed: int = 0
    first_failures: list[str] = field(default_factory=list)
    seconds: float = 0.0


def run_batch(kind: Format, load: Callable[[], Model | Encoder], out: Path, settings: dict[str, Any]) -> Report:
    """`settings` are whatever decides the answers, beside the rows."""
    report = Report(kind.check())
    with open_journal(out, settings) as journal:
        with load() as model, progress() as bars:
            bar, started = bars.add_task("Answering", total=report.rows), time.monotonic()
            offsets = _Run(kind, journal, report, lambda: bars.advance(bar)).answer_all(model)
            report.seconds = time.monotonic() - started
        with write_aside(out) as draft:
            kind.write(draft, map(journal.result, offsets))
            check_output(out, journal)
            journal.append({"output": file_digest(draft)})
        journal.append({"finished": True})
    return report


class _Run:
    def __init__(self, kind: Format, journal: Journal, report: Report, advance: Callable[[], None]) -> None:
        self._kind, self._journal, self._report, self._advance = kind, journal, report, advance
        self._offsets: list[int] = []  # of each row's result in the journal
        self._running: dict[Future[Any], tuple[int, str, Row, Started]] = {}
        self._done: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()

    def answer_all(self, model: Model | Encoder) -> Sequence[int]:
        # Twice what runs at once, so that a free slot never waits for a prompt.
        window = 2 * model.info.sequences if isinstance(model, Model) else _ENCODER_ROWS
        # A row is known by its content, so rows can be mended, added or moved between runs.
        seen: Counter[str] = Counter()
        for index, row in enumerate(self._kind.rows()):
            self._offsets.append(-1)
            if isinstance(row, BrokenRow):
                self._fail(index, row, RequestError(f"Not read: {row.reason}.", code="invalid_row"))
                continue
            content = digest([row.sheet, repr(row.values)])[:32]
            seen[content] += 1
            key = f"{content}/{seen[content]}"
            if key in self._journal.answered:
                self._offsets[index] = self._journal.answered[key]
                self._report.resumed += 1
                self._advance()
            else:
                self._start(model, index, key, row)
            while len(self._running) >= window or not self._done.empty():
                self._collect()
        while self._running:
            self._collect()
        return self._offsets

    def _start(self, model: Model | Encoder, index: int, key: str, row: Row) -> None:
        started = None
        while started is None:
            try:
                started = self._kind.start(model, row)
            except RequestError as error:
                self._fail(index, row, error)
                return
            except QueueFull:  # an encoder counts tokens, and a line may hold thousands of texts
                for _ in range(-(-len(self._running) // 2)):
                    self._collect()
        self._running[started.future] = index, key, row, started
        started.future.add_done_callback(self._done.put)

    def _collect(self) -> None:
        index, key, row, started = self._running.pop(self._done.get())
        try:
            result = started.result(started.future.result())
        except EngineStopped as error:
            raise EngineStopped(f"{error} Run the same command to go on.") from None
        except PapaganError as error:
            self._fail(index, row, error)
            return
        self._offsets[index] = self._journal.append({"key": key, "ok": True, "result": result})
        self._advance()

    def _fail(self, index: int, row: Row | BrokenRow, error: PapaganError) -> None:
        self._offsets[index] = self._journal.append({"result": self._kind.failure(row, error)})
        self._report.failed += 1
        if len(self._report.first_failures) < _FAILURES_SHOWN:
            self._report.first_failures.append(f"{row.place}: {error}")
        self._advance()
