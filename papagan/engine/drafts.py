"""Guesses at a sequence's next tokens, from where its last few occurred before."""

import math

_GRAM = 3
LONGEST_DRAFT = 7


class Drafter:
    """It predicts every token, drafting or not, so it knows how well drafts would do without paying for a miss."""

    def __init__(self, tokens: list[int]) -> None:
        self._tokens = tokens  # the sequence's own list
        self._after: dict[tuple[int, ...], int] = {}  # n-gram -> the place after its latest occurrence
        self._indexed = _GRAM
        self._source: int | None = None  # the place that the text seems to be copying
        self._streak = 0
        self._hits, self._tries = 1.0, 2.0  # fading counts

    def observe(self) -> None:
        """Call after each token is appended."""
        tokens = self._tokens
        if self._source is not None:
            hit = tokens[self._source] == tokens[-1]
            self._hits, self._tries = 0.95 * self._hits + hit, 0.95 * self._tries + 1
            self._source, self._streak = (self._source + 1, self._streak + 1) if hit else (None, 0)
        if self._source is None:
            for place in range(self._indexed, len(tokens)):
                self._after[tuple(tokens[place - _GRAM : place])] = place
            self._indexed = max(_GRAM, len(tokens))
            self._source = self._after.get(tuple(tokens[-_GRAM:]))

    def propose(self, cost: float) -> list[int]:
        """The tokens whose chance of being reached is above `cost`, the price of checking one."""
        if self._source is None or cost >= 1:
            return []
        worthwhile = int(math.log(cost) / math.log(min(self._hits / self._tries, 0.99)))
        # Short matches are often chance: a copy earns longer drafts as it goes on.
        count = min(worthwhile, 2 * self._streak, LONGEST_DRAFT)
        return self._tokens[self._source : self._source + count]
