"""Hands out slots of the cache, each starting with the longest prefix that it may reuse from another."""

from dataclasses import dataclass
from typing import NamedTuple

from papagan.engine.backend import Backend
from papagan.engine.pages import PAGE, pages_for
from papagan.tokenizer import common_prefix


class Identity(NamedTuple):
    """Whose tokens these are. The fields are those of `Request`."""

    group: int  # the same for requests that were submitted together
    adapter: int = 0
    owner: str | None = None
    scope: str = ""
    shared_prefix: int = 0

    def reuses_tokens_of(self, other: "Identity") -> bool:
        """Rather than whole pages."""
        return self.owner is None or self.group == other.group

    def may_reuse(self, other: "Identity", common: int) -> int:
        """How many of the `common` tokens that start both sequences."""
        if self.adapter != other.adapter or self.owner != other.owner:
            return 0
        if self.scope != other.scope:
            common = min(common, self.shared_prefix, other.shared_prefix)
        elif self.reuses_tokens_of(other):
            return common
        # By whole pages, so that neither the count nor the time lets a prompt be guessed a token at a time.
        return common - common % PAGE


@dataclass(eq=False, slots=True)
class Slot:
    number: int
    identity: Identity
    tokens: list[int]  # its sequence's own list
    length: int  # how many of them the cache holds
    reserved: int = 0  # it may write up to here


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

    def coming_soon(self, identity: Identity, prefix: list[int], least: int) -> bool:
        """Whether a running prefill is about to compute `least` more tokens of `prefix` than can be reused now."""
        if not self._backend.limits.rewinds:
            return False
        reading = [slot for slot in self._busy if slot.length + 1 < len(slot.tokens)]
        coming = max((identity.may_reuse(s.identity, common_prefix(s.tokens, prefix)) for s in reading), default=0)
        return coming >= least and coming >= self._longest(identity, prefix)[1] + least

    def acquire(self, identity: Identity, tokens: list[int], reusable: int, spare_pages: int) -> Slot | None:
        """A slot with room for all of `tokens`, of which at most `reusable` come from the cache."""
        donor, length = self._longest(identity, tokens[:reusable])
        if donor is not None and self._takes_over(donor, identity, length):
            self._idle.remove(donor)
            slot = Slot(donor.number, identity, tokens, length)
            self._backend.truncate(slot.number, length)
        else:
            if not self._empty:
                self._evict()
            slot = Slot(self._empty.pop(), identity, tokens, length)
            if donor is not None:
                self._backend.fork(donor.number, slot.number, length)
        self._busy.append(slot)
        if self.reserve(slot, len(tokens)) and (self._idle or self._backend.pages.free >= spare_pages):
            return slot
        self.release(slot)
        return None

    def reserve(self, slot: Slot, end: int) -> bool:
        """Room to write up to `end`, at the cost of idle prefixes if need be."""
        if end <= slot.reserved:
            return True
        while not self._backend.pages.reserve(slot.number, slot.length, end):
            if not self._idle:
                return False
            self._evict()
        slot.reserved = pages_for(end) * PAGE
        return True

    def roll_back(self, slot: Slot) -> None:
        """Drop what was written past the slot's length."""
        self._backend.truncate(slot.number, slot.length)
        slot.reserved = min(slot.reserved, pages_for(slot.length) * PAGE)

    def release(self, slot: Slot, *, keep: bool = True) -> None:
        self._busy.remove(slot)
        limits = self._backend.limits
        if not (keep and limits.rewinds and 0 < slot.length <= limits.idle_tokens):
            self._clear(slot)
            return
        self.roll_back(slot)
        self._idle.append(Slot(slot.number, slot.identity, slot.tokens[: slot.length], slot.length))
        while sum(idle.length for idle in self._idle) > limits.idle_tokens:
            self._evict()

    def _takes_over(self, donor: Slot, identity: Identity, length: int) -> bool:
        """Whether the new sequence replaces the donor: it is the donor's next turn, or that was to be evicted."""
        if donor not in self._idle:
            return False
        if not self._empty and donor is self._idle[0]:
            return True
        # Comparing past the whole pages would let a guess show in what is kept.
        exact = identity.reuses_tokens_of(donor.identity)
        return identity.scope == donor.identity.scope and donor.length - length < (1 if exact else PAGE)

    def _longest(self, identity: Identity, prefix: list[int]) -> tuple[Slot | None, int]:
        best, length = None, 0
        if self._backend.limits.rewinds:
            for slot in (*reversed(self._idle), *self._busy):
                most = min(slot.length, len(prefix))
                # To do better a slot must agree on the next token or page, whose end rules out most at a glance.
                last = length if identity.reuses_tokens_of(slot.identity) else length - length % PAGE + PAGE - 1
                if last < most and slot.tokens[last] == prefix[last]:
                    shared = identity.may_reuse(slot.identity, most)
                    if shared > length and slot.tokens[:shared] != prefix[:shared]:
                        shared = identity.may_reuse(slot.identity, common_prefix(slot.tokens, prefix))
                    if shared > length:
                        best, length = slot, shared
        return best, length

    def _evict(self) -> None:
        self._clear(self._idle.pop(0))

    def _clear(self, slot: Slot) -> None:
        self._backend.truncate(slot.number, 0)
        self._empty.append(slot.number)
