"""Logits processors: the changes to a sequence's logits that depend on what it has written."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np

from papagan.engine.backend import Amounts, Pick
from papagan.engine.drafts import LONGEST_DRAFT
from papagan.engine.request import Request
from papagan.sampling import Sampling


class LogitsProcessor(Protocol):
    def apply(self, pick: Pick) -> None:
        """Describe the change in `pick`."""

    def push(self, token: int) -> None: ...

    def pop(self, token: int) -> None:
        """Undo the last `push`, which was of a drafted token."""


def as_amounts(amounts: Mapping[int, float]) -> Amounts | None:
    if not amounts:
        return None
    return Amounts(np.fromiter(amounts, np.int32), np.fromiter(amounts.values(), np.float32))


class _Counts:
    """The distinct tokens in the order that they first came, and how often each did."""

    def __init__(self, capacity: int) -> None:
        self._places: dict[int, int] = {}
        self._tokens = np.zeros(capacity, np.int32)
        self._counts = np.zeros(capacity, np.float32)

    def push(self, token: int) -> None:
        place = self._places.setdefault(token, len(self._places))
        self._tokens[place] = token
        self._counts[place] += 1

    def pop(self, token: int) -> None:
        place = self._places[token]
        self._counts[place] -= 1
        if not self._counts[place]:
            del self._places[token]


class Repetition(_Counts):
    """As in transformers: every token of the prompt or the output has its logit shrunk towards the unlikely."""

    def __init__(self, penalty: float, prompt: Sequence[int], longest: int) -> None:
        super().__init__(longest)
        self._penalty = penalty
        for token in set(prompt):
            self.push(token)

    def apply(self, pick: Pick) -> None:
        pick.repeated, pick.repetition_penalty = self._tokens[: len(self._places)].copy(), self._penalty


class PresenceAndFrequency(_Counts):
    """As OpenAI defines them, over the output alone."""

    def __init__(self, presence: float, frequency: float, longest: int) -> None:
        super().__init__(longest)
        self._presence, self._frequency = presence, frequency

    def apply(self, pick: Pick) -> None:
        count = len(self._places)
        if count:
            values = -self._presence - self._frequency * self._counts[:count]
            pick.penalties = Amounts(self._tokens[:count].copy(), values.astype(np.float32, copy=False))


class Dry:
    """DRY: a token that would lengthen a repeat of n tokens loses multiplier * base ** (n - allowed_length).

    Only the output is searched for repeats, so quoting the prompt is free. Quoting it again is free too for as long
    as a name runs; past that it is a loop like any other.
    """

    NAME_TOKENS = 16
    LONGEST_EXPONENT = 32  # keeps the penalty finite

    def __init__(self, sampling: Sampling, prompt: Sequence[int], token_bytes: Sequence[bytes]) -> None:
        self._sampling = sampling
        self._bytes = token_bytes
        self._breakers = [text.encode(errors="replace") for text in sampling.dry_sequence_breakers if text]
        self._prompt_pairs = set(pairwise(prompt))
        self._output: list[int] = []
        self._places: defaultdict[int, list[int]] = defaultdict(list)
        # For each of the last tokens: earlier place -> how many tokens up to it equal the output's last ones.
        self._repeats: deque[dict[int, int]] = deque([{}], maxlen=LONGEST_DRAFT + 1)

    def apply(self, pick: Pick) -> None:
        settings = self._sampling
        penalties: dict[int, float] = {}
        for place, length in self._repeats[-1].items():
            token = self._output[place + 1]
            quoting = length < self.NAME_TOKENS and (self._output[place], token) in self._prompt_pairs
            if length >= settings.dry_allowed_length and not quoting and not self._breaks(token):
                exponent = min(length - settings.dry_allowed_length, self.LONGEST_EXPONENT)
                penalties[token] = min(penalties.get(token, 0), -settings.dry_multiplier * settings.dry_base**exponent)
        if not penalties:
            return
        if pick.penalties is not None:
            for token, value in zip(pick.penalties.tokens.tolist(), pick.penalties.values.tolist(), strict=True):
                penalties[token] = penalties.get(token, 0) + value
        pick.penalties = as_amounts(penalties)

    def push(self, token: int) -> None:
        places = [] if self._breaks(token) else self._places[token]
        before = self._repeats[-1]
        self._repeats.append({place: before.get(place - 1, 0) + 1 for place in places})
        places.append(len(self._output))
        self._output.append(token)

    def pop(self, token: int) -> None:
        self._repeats.pop()
        self._output.pop()
        if not self._breaks(token):
            self._places[token].pop()

    def _breaks(self, token: int) -> bool:
        return any(breaker in self._bytes[token] for breaker in self._breakers)


def logits_processors(request: Request, token_bytes: Sequence[bytes], longest: int) -> list[LogitsProcessor]:
    """`longest` is the most tokens that the sequence can have."""
    sampling = request.sampling
    processors: list[LogitsProcessor] = []
    if sampling.repetition_penalty != 1:
        processors.append(Repetition(sampling.repetition_penalty, request.prompt, longest))
    if sampling.presence_penalty or sampling.frequency_penalty:
        processors.append(PresenceAndFrequency(sampling.presence_penalty, sampling.frequency_penalty, longest))
    if sampling.dry_multiplier and request.constraint is None:  # structured output repeats itself by design
        processors.append(Dry(sampling, request.prompt, token_bytes))
    return processors
