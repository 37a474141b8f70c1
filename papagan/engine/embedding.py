"""Batching an encoder's texts across callers. Each batch takes from every caller in turn, so none waits for another."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from papagan.errors import EngineStopped, QueueFull
from papagan.formats.encoder.tokenizer import Tokens

log = logging.getLogger(__name__)

MOST_WAITING_TOKENS = 2**22


@dataclass(eq=False)
class Call:
    texts: Sequence[Tokens]
    head: Callable[[np.ndarray], np.ndarray]  # one text's hidden states to its row
    finish: Callable[[np.ndarray], Any]  # all rows to the result
    future: Future[Any] = field(default_factory=Future)
    rows: dict[int, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.tokens = sum(len(text.ids) for text in self.texts)
        # Longest last. Texts of one length then share a batch, and one call of attention.
        self.waiting = sorted(range(len(self.texts)), key=lambda index: len(self.texts[index].ids))


class Batcher:
    """Thread-safe. `hidden_states` is a back end's, and runs on the batcher's thread."""

    def __init__(self, hidden_states: Callable[..., np.ndarray], batch_tokens: int, first_position: int) -> None:
        self.failure: str | None = None
        self._hidden_states = hidden_states
        self._batch_tokens = batch_tokens
        self._first_position = first_position
        self._calls: deque[Call] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="papagan-encoder", daemon=True)
        self._thread.start()

    def submit(self, call: Call) -> None:
        with self._changed:
            if self._closed:
                raise EngineStopped(self.failure or "The encoder is closed.")
            held = sum(each.tokens for each in self._calls if not each.future.done())
            if held and held + call.tokens > MOST_WAITING_TOKENS:
                raise QueueFull(f"The encoder is busy with {held:,} tokens. Try again shortly.")
            self._calls.append(call)
            self._changed.notify()

    def close(self) -> None:
        """Fails the calls that are not done. The thread ends after its batch."""
        with self._changed:
            self._closed = True
            calls = list(self._calls)
            self._calls.clear()
            self._changed.notify()
        for call in calls:
            with suppress(InvalidStateError):  # done, or cancelled
                call.future.set_exception(EngineStopped(self.failure or "The encoder is closed."))

    def join(self) -> None:
        self._thread.join()

    def _work(self) -> None:
        try:
            for batch in iter(self._next_batch, []):
                self._run(batch)
        except Exception as error:
            if not self._closed:
                self.failure = f"The encoder stopped: {error}"
                log.error(self.failure, exc_info=not isinstance(error, EngineStopped))
            self.close()

    def _next_batch(self) -> list[tuple[Call, int]]:
        """Waits for work. Empty once closed."""
        with self._changed:
            while True:
                self._calls = deque(call for call in self._calls if not call.future.done())
                if self._calls or self._closed:
                    break
                self._changed.wait()
            turns = deque(self._calls)
            batch: list[tuple[Call, int]] = []
            room = self._batch_tokens
            while turns:
                call = turns.popleft()
                room -= len(call.texts[call.waiting[-1]].ids)
                if room < 0 and batch:
                    self._calls.rotate(-self._calls.index(call))  # the next batch starts with it
                    break
                batch.append((call, call.waiting.pop()))
                if call.waiting:
                    turns.append(call)
        return sorted(batch, key=lambda each: len(each[0].texts[each[1]].ids))

    def _run(self, batch: list[tuple[Call, int]]) -> None:
        texts = [call.texts[index] for call, index in batch]
        lengths = np.array([len(text.ids) for text in texts], np.int32)
        ids, type_ids = (np.fromiter(chain.from_iterable(column), np.int32) for column in zip(*texts, strict=True))
        positions = np.concatenate([np.arange(length, dtype=np.int32) for length in lengths]) + self._first_position
        states = self._hidden_states(ids, type_ids, positions, lengths)
        for (call, index), own in zip(batch, np.split(states, lengths.cumsum()[:-1]), strict=True):
            call.rows[index] = call.head(own)
            if len(call.rows) == len(call.texts):
                with suppress(InvalidStateError):  # cancelled
                    call.future.set_result(call.finish(np.stack([call.rows[n] for n in range(len(call.rows))])))
