"""Which documents are held out for validation."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from papagan_training.shards.manifest import Split

# A small corpus gets this many validation documents, as long as they are at most a tenth of its text.
ENOUGH_DOCUMENTS = 20
_SMALL_CORPUS_SHARE = 0.1
_CANDIDATES = 2 * ENOUGH_DOCUMENTS


@dataclass
class _Candidate:
    text: str
    sources: Counter[str] = field(default_factory=Counter)  # of its copies

    def copies(self, split: Split) -> Iterator[tuple[Split, str, str]]:
        return ((split, source, self.text) for source in self.sources.elements())


def split_documents(documents: Iterable[tuple[str, str]], share: float) -> Iterator[tuple[Split, str, str]]:
    """Give each (source, text) its split.

    The text's hash decides, so copies stay together, and a document keeps its side when the corpus grows or is
    reordered. The few with the lowest hashes wait until the end, to make up a small corpus's validation split.
    """
    waiting: dict[float, _Candidate] = {}
    ceiling = 1.0
    characters = held_out = held_characters = 0
    for source, text in documents:
        characters += len(text)
        rank, candidate = _rank(text), _Candidate(text, Counter([source]))
        if rank <= ceiling:
            waiting.setdefault(rank, _Candidate(text)).sources[source] += 1
            if len(waiting) <= _CANDIDATES:
                continue
            rank = max(waiting)
            candidate = waiting.pop(rank)
            ceiling = max(waiting)
        if rank < share:
            held_out += 1
            held_characters += len(candidate.text) * candidate.sources.total()
        yield from candidate.copies("validation" if rank < share else "train")

    sizes = {rank: len(waiting[rank].text) * waiting[rank].sources.total() for rank in sorted(waiting)}
    room = max(share, _SMALL_CORPUS_SHARE) * characters
    chosen: set[float] = set()
    for rank, size in sizes.items():
        by_hash = rank < share and (held_out > len(chosen) or held_characters + size <= 2 * room)
        if by_hash or (share and held_out < ENOUGH_DOCUMENTS and held_characters + size <= room):
            chosen.add(rank)
            held_out += 1
            held_characters += size
    if share and not held_out and len(sizes) > 1:
        chosen.add(min(sizes, key=sizes.__getitem__))
    if len(chosen) == len(sizes) < _CANDIDATES and chosen:
        chosen.remove(max(sizes, key=sizes.__getitem__))
    for rank in sizes:
        yield from waiting[rank].copies("validation" if rank in chosen else "train")


def _rank(text: str) -> float:
    """From 0 to 1, evenly."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) / 2**64
