"""An even sample of a corpus of any size, in bounded memory."""

import heapq
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from papagan.tokenizer import clean_text
from papagan_training.common.sources import listed_source

# Passages are sampled, not documents, so that a book counts by its length and no trainer skips a long line.
PASSAGE = 2000
# What a short passage is counted as, at least: about what it costs in memory.
_OVERHEAD = 100


@dataclass
class Sample:
    passages: list[str]
    read: Counter[str]  # characters of each source
    used: Counter[str]


def take_sample(texts: Iterable[tuple[str, str]], characters: int, weights: Mapping[str, float], seed: int) -> Sample:
    """Up to `characters` of the (source, text) pairs, in random order. A passage is offered `weight` times."""
    rng = random.Random(seed)
    kept: list[tuple[float, str, str]] = []
    read: Counter[str] = Counter()
    size, floor = 0, 0.0
    for source, text in texts:
        text = clean_text(text)
        source = listed_source(source, read, weights)
        read[source] += len(text)
        for passage in passages(text):
            for _ in range(int(weights.get(source, 1) + rng.random())):
                # Without the floor, short passages would slip into the room that a long one left.
                lot = rng.random()
                if lot < floor:
                    continue
                heapq.heappush(kept, (lot, source, passage))
                size += max(len(passage), _OVERHEAD)
                while size > characters:
                    floor, _, dropped = heapq.heappop(kept)
                    size -= max(len(dropped), _OVERHEAD)
    used: Counter[str] = Counter()
    for _, source, passage in kept:
        used[source] += len(passage)
    return Sample([passage for _, _, passage in sorted(kept)], read, used)


def passages(text: str) -> Iterator[str]:
    """Cut before a space, which belongs to the word after it."""
    start = 0
    while len(text) - start > PASSAGE:
        space = text.rfind(" ", start + PASSAGE // 2, start + PASSAGE)
        end = space if space >= 0 else start + PASSAGE
        yield text[start:end]
        start = end
    yield text[start:]
