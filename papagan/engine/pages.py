"""Which pages of the cache each slot holds. Slots share pages until one of them writes."""

import numpy as np

PAGE = 16  # tokens


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


class PageTable:
    def __init__(self, slots: int, pages: int, context: int) -> None:
        self.total, self.context = pages, context
        self.table = np.zeros((slots, pages_for(context)), dtype=np.int32)
        self.copies: list[tuple[int, int]] = []  # (from, to): the back end makes these, in order, before it next writes
        self._counts = [0] * slots
        self._holders = [0] * pages
        # Freed pages are used again first, so memory that was never needed is never touched.
        self._free = list(reversed(range(pages)))

    @property
    def free(self) -> int:
        return len(self._free)

    def held_by(self, slots: list[int]) -> int:
        """Distinct pages."""
        return len({page for slot in slots for page in self._pages(slot)})

    def reserve(self, slot: int, start: int, end: int) -> bool:
        """Make positions `start` to `end` the slot's own to write. With too few free pages, change nothing."""
        row, count, first = self.table[slot], self._counts[slot], start // PAGE
        shared = first < count and self._holders[row[first]] > 1
        if shared + max(0, pages_for(end) - count) > self.free:
            return False
        if shared:
            old, new = int(row[first]), self._take()
            self._holders[old] -= 1
            row[first] = new
            self.copies.append((old, new))
        for index in range(count, pages_for(end)):
            row[index] = self._take()
        self._counts[slot] = max(count, pages_for(end))
        return True

    def share(self, source: int, empty_slot: int, length: int) -> None:
        self._counts[empty_slot] = count = pages_for(length)
        self.table[empty_slot, :count] = self.table[source, :count]
        for page in self._pages(empty_slot):
            self._holders[page] += 1

    def truncate(self, slot: int, length: int) -> None:
        for page in reversed(self._pages(slot)[pages_for(length) :]):
            self._holders[page] -= 1
            if self._holders[page] == 0:
                self._free.append(page)
        self._counts[slot] = min(self._counts[slot], pages_for(length))

    def _pages(self, slot: int) -> list[int]:
        return self.table[slot, : self._counts[slot]].tolist()

    def _take(self) -> int:
        page = self._free.pop()
        self._holders[page] = 1
        return page
