"""Changes to one sequence's logits that depend on what it has written."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Protocol

import torch
from torch import Tensor

from papagan.sampling import Sampling


class Rule(Protocol):
    def apply(self, logits: Tensor) -> None:
        """Change one row in place."""

    def observe(self, token: int) -> None: ...


def add_to(logits: Tensor, amounts: Mapping[int, float]) -> None:
    if amounts:
        tokens = torch.tensor(list(amounts), device=logits.device)
        logits.index_add_(0, tokens, torch.tensor(list(amounts.values()), dtype=logits.dtype, device=logits.device))


class Repetition:
    """As in transformers: every token of the prompt or the output has its logit shrunk towards the unlikely."""

    def __init__(self, penalty: float, prompt: Sequence[int]) -> None:
        self._penalty = penalty
        self._seen = set(prompt)

    def apply(self, logits: Tensor) -> None:
        tokens = torch.tensor(list(self._seen), device=logits.device)
        seen = logits[tokens]
        logits[tokens] = torch.where(seen > 0, seen / self._penalty, seen * self._penalty)

    def observe(self, token: int) -> None:
        self._seen.add(token)


class PresenceAndFrequency:
    """As OpenAI defines them, over the output alone."""

    def __init__(self, presence: float, frequency: float) -> None:
        self._presence, self._frequency = presence, frequency
        self._counts: Counter[int] = Counter()

    def apply(self, logits: Tensor) -> None:
        add_to(logits, {token: -self._presence - count * self._frequency for token, count in self._counts.items()})

    def observe(self, token: int) -> None:
        self._counts[token] += 1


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
        self._repeats: dict[int, int] = {}  # earlier place -> how many tokens up to it equal the output's last ones

    def apply(self, logits: Tensor) -> None:
        settings = self._sampling
        penalties: dict[int, float] = {}
        for place, length in self._repeats.items():
            token = self._output[place + 1]
            quoting = length < self.NAME_TOKENS and (self._output[place], token) in self._prompt_pairs
            if length >= settings.dry_allowed_length and not quoting and not self._breaks(token):
                exponent = min(length - settings.dry_allowed_length, self.LONGEST_EXPONENT)
                penalties[token] = min(penalties.get(token, 0), -settings.dry_multiplier * settings.dry_base**exponent)
        add_to(logits, penalties)

    def observe(self, token: int) -> None:
        places = [] if self._breaks(token) else self._places[token]
        self._repeats = {place: self._repeats.get(place - 1, 0) + 1 for place in places}
        places.append(len(self._output))
        self._output.append(token)

    def _breaks(self, token: int) -> bool:
        return any(breaker in self._bytes[token] for breaker in self._breakers)
