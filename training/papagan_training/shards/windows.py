"""The windows that training reads: `context` inputs, and one more id so that each has its target."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from papagan.errors import PapaganError
from papagan_training.common.sources import check_weights
from papagan_training.shards.reader import Shards, Tokens


@dataclass(frozen=True)
class _Pool:
    """The sources that share a weight."""

    tokens: Tokens
    windows: int  # that cover it once
    per_epoch: int


class TrainingWindows:
    """An endless shuffled sequence in which window `n` depends on `n` and the seed alone.

    So a run resumes, and ranks divide the work, by number. An epoch passes `weight` times over each source; one that is
    weighted down goes on in the next epoch with windows not yet seen. `weights` override the manifest's.
    """

    def __init__(self, shards: Shards, context: int, seed: int = 0, weights: Mapping[str, float] | None = None) -> None:
        self._context, self._seed = context, seed
        sources = shards.manifest.sources
        check_weights(weights or {}, sources)
        weights = {name: source.weight for name, source in sources.items()} | dict(weights or {})
        self._pools = []
        for weight in sorted(set(weights.values()) - {0}):
            tokens = shards.stream("train", [name for name in sources if weights[name] == weight])
            if tokens:
                windows = math.ceil(len(tokens) / context)
                self._pools.append(_Pool(tokens, windows, max(1, round(weight * windows))))
        total = sum(len(pool.tokens) for pool in self._pools)
        if total <= context:
            raise PapaganError(
                f"{shards.folder} has {total:,} tokens to train on, too few for a context of {context:,}. "
                "Pack more text, or choose a shorter context."
            )
        self.per_epoch = sum(pool.per_epoch for pool in self._pools)

    def __getitem__(self, number: int) -> np.ndarray:
        epoch, place = divmod(number, self.per_epoch)
        place = _shuffled(place, self.per_epoch, f"{self._seed} epoch {epoch}")
        for index, pool in enumerate(self._pools):
            if place < pool.per_epoch:
                lap, window = divmod(epoch * pool.per_epoch + place, pool.windows)
                key = f"{self._seed} {index}"
                # Each lap cuts at other places, so that no token always lacks its context.
                shift = _shuffled(lap % self._context, self._context, f"{key} shift")
                start = _shuffled(window, pool.windows, f"{key} {lap}") * self._context + shift
                return pool.tokens.read(start, self._context + 1)
            place -= pool.per_epoch
        raise AssertionError("The pools add up to an epoch.")


class ValidationWindows:
    """The validation split in order, or `limit` windows spread evenly over it. The last may be short."""

    def __init__(self, shards: Shards, context: int, limit: int | None = None) -> None:
        self._shards, self._context = shards, context
        self._tokens = shards.stream("validation")
        starts = range(0, len(self._tokens) - 1, context)
        count = len(starts) if limit is None else min(limit, len(starts))
        self._starts = [starts[(2 * n + 1) * len(starts) // (2 * count)] for n in range(count)]

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, number: int) -> np.ndarray:
        start = self._starts[number]
        return self._tokens.read(start, min(self._context + 1, len(self._tokens) - start))

    @cached_property
    def characters(self) -> int:
        """How many characters the targets of all these windows spell: the divisor of bits per character."""
        return sum(self._shards.characters(self[number][1:]) for number in range(len(self)))


def _shuffled(index: int, size: int, key: str) -> int:
    """Where a shuffle of `range(size)` puts `index`, in no memory: a Feistel network, repeated until inside."""
    bits = ((size - 1).bit_length() + 1) // 2
    mask = (1 << bits) - 1
    while True:
        left, right = index >> bits, index & mask
        for step in range(4):
            left, right = right, left ^ (_hash(f"{key} {step} {right}") & mask)
        index = left << bits | right
        if index < size:
            return index


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
