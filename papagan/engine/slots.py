"""Hands out slots of the cache, each starting with the longest prefix that some slot already holds."""

from dataclasses import dataclass

from papagan.engine.backend import Backend
from papagan.engine.pages import PAGE
from papagan.tokenizer import common_prefix


@dataclass(eq=False, slots=True)
class Slot:
    number: int
    tokens: list[int]  # its sequence's own list
    length: int  # how many of them the cache holds


class Slots:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._empty = list(reversed(range(backend.limits.slots)))
        self._busy: list[Slot] = []
        self._idle: list[Slot] = []  # finished, and kept for reuse; the longest unused first

    def usage(self) -> tuple[int, int]:
        """Tokens of cache that are in use, and that are only kept."""
        pages = self._backend.pages
        held = pages.total - pages.free
        busy = pages.held_by([slot.number for slot in self._busy]) if self._idle else held
        return busy * PAGE, (held - busy) * PAGE

    def coming_soon(self, prefix: list[int]) -> bool:
        """Whether a running prefill is about to compute a page or more of `prefix` that nobody holds yet."""
        if not self._backend.limits.rewinds:
            return False
        enough = self._longest(prefix)[1] + PAGE
        return enough <= len(prefix) and any(slot.tokens[:enough] == prefix[:enough] for slot in self._busy)

    def acquire(self, tokens: list[int], reusable: int, spare_pages: int) -> Slot | None:
        """A slot with room for all of `tokens`, of which at most `reusable` come from the cache."""
        donor, length = self._longest(tokens[:reusable])
        if donor in self._idle and (length == donor.length or (not self._empty and donor is self._idle[0])):
            self._idle.remove(donor)
            slot = Slot(donor.number, tokens, length)
            self._backend.truncate(slot.number, length)
        else:
            if not self._empty:
                self._evict()
            slot = Slot(self._empty.pop(), tokens, length)
            if donor is not None:
                self._backend.fork(donor.number, slot.number, length)
        self._busy.append(slot)
        if self.reserve(slot, len(tokens)) and (self._idle or self._backend.pages.free >= spare_pages):
            return slot
        self.release(slot)
        return None

    def reserve(self, slot: Slot, end: int) -> bool:
        """Room to write up to `end`, at the cost of idle prefixes if need be."""
        while not self._backend.pages.reserve(slot.number, slot.length, end):
            if not self._idle:
                return False
            self._evict()
        return True

    def release(self, slot: Slot, *, keep: bool = True) -> None:
        self._busy.remove(slot)
        limits = self._backend.limits
        if not (keep and limits.rewinds and 0 < slot.length <= limits.idle_tokens):
            self._clear(slot)
            return
        self._backend.truncate(slot.number, slot.length)
        self._idle.append(Slot(slot.number, slot.tokens[: slot.length], slot.length))
        while sum(idle.length for idle in self._idle) > limits.idle_tokens:
            self._evict()

    def _longest(self, prefix: list[int]) -> tuple[Slot | None, int]:
        best, length = None, 0
        if self._backend.limits.rewinds:
            for slot in (*reversed(self._idle), *self._busy):
                # Only a slot that agrees on the next token can do better, which rules out most at a glance.
                if length < min(slot.length, len(prefix)) and slot.tokens[length] == prefix[length]:
                    shared = min(slot.length, common_prefix(slot.tokens, prefix))
                    if shared > length:
                        best, length = slot, shared
        return best, length

    def _evict(self) -> None:
        self._clear(self._idle.pop(0))

    def _clear(self, slot: Slot) -> None:
        self._backend.truncate(slot.number, 0)
        self._empty.append(slot.number)
