"""Guesses at a sequence's next tokens, and how many of them are worth checking."""

from collections.abc import Sequence

from papagan.engine.backend import StepCost

LONGEST_DRAFT = 12
_LONGEST_MODEL_DRAFT = 7
_LEAST_CHANCE = 0.1  # below this, a guess does not repay the scheduler's own time
# How often the text goes on as it did before, by the length of the match, until a sequence shows otherwise.
_PRIOR_CHANCES = (0.0, 0.15, 0.3, 0.45, 0.55, 0.65, 0.8)
_PRIOR_WEIGHT = 4
_FADING = 0.95

Guesses = list[tuple[int, float]]  # tokens, each with the chance that it and all before it are right


class PromptLookup:
    """Guesses from where the last tokens occurred before. It learns its chances from every token, drafted or not."""

    def __init__(self, tokens: list[int]) -> None:
        self._tokens = tokens  # the sequence's own list
        self._prompt_length = len(tokens)
        self._after: dict[int | tuple[int, ...], int] = {}  # 1 to 3 tokens -> the place after their latest occurrence
        self._read = 0
        self._source = 0  # the place that the text seems to be copying
        self._match = 0  # how many tokens before it equal the last ones
        self._hits = [chance * _PRIOR_WEIGHT for chance in _PRIOR_CHANCES]
        self._tries = [float(_PRIOR_WEIGHT)] * len(_PRIOR_CHANCES)

    def guess(self, least_chance: float, most: int) -> Guesses:
        self._catch_up()
        tokens, match, chance = self._tokens, self._match, 1.0
        guesses: Guesses = []
        for place in range(self._source, self._source + most):
            chance *= self._hits[match] / self._tries[match]
            if chance <= least_chance:
                break
            # A short loop copies what the draft itself has just guessed.
            guesses.append((tokens[place] if place < len(tokens) else guesses[place - len(tokens)][0], chance))
            match = min(match + 1, len(_PRIOR_CHANCES) - 1)
        return guesses

    def _catch_up(self) -> None:
        tokens, after = self._tokens, self._after
        for place in range(self._read, len(tokens)):
            token, match = tokens[place], self._match
            if match:
                hit = tokens[self._source] == token
                if place >= self._prompt_length:
                    self._hits[match] = _FADING * self._hits[match] + hit
                    self._tries[match] = _FADING * self._tries[match] + 1
                self._source += 1
                match = min(match + 1, len(_PRIOR_CHANCES) - 1) if hit else 0
            pair = (tokens[place - 1], token) if place else (token,)
            triple = (tokens[place - 2], *pair) if place > 1 else pair
            if match < 3 and triple in after:
                self._source, match = after[triple], 3
            elif match < 2 and pair in after:
                self._source, match = after[pair], 2
            elif match < 1 and token in after:
                self._source, match = after[token], 1
            after[token] = after[pair] = after[triple] = place + 1
            self._match = match
        self._read = len(tokens)


def least_chance(cost: StepCost, rows: int, expected: float) -> float:
    """The chance above which one more guess raises the tokens a second of a step that gives `expected` tokens."""
    now = cost.of(rows)
    return max(_LEAST_CHANCE, expected * (cost.of(rows + 1) - now) / now)


def draft_lengths(guesses: Sequence[Guesses], cost: StepCost, rows: int, room: int) -> list[int]:
    """How many of each sequence's guesses to check in a step that has `rows` tokens, and `room` for more."""
    lengths = [0] * len(guesses)
    expected = float(rows)
    ranked = sorted(((chance, index) for index, each in enumerate(guesses) for _, chance in each), reverse=True)
    for chance, index in ranked[:room]:
        if chance <= least_chance(cost, rows, expected):
            break
        lengths[index] += 1
        rows += 1
        expected += chance
    return lengths


class DraftTuner:
    """Chooses how many tokens a back end's draft model should propose, from the times and the hits that it sees."""

    PROBE_EVERY = 48  # steps; the way that is not in use is timed again this often

    def __init__(self, cost: StepCost) -> None:
        self._cost = cost
        self._hits, self._tries = 3.0, 4.0
        self._token_seconds: float | None = None  # to draft one token
        self._step_seconds: dict[bool, float] = {}  # for a step of one token, by whether the draft model ran before it
        self._steps = 0

    def length(self, rival: Guesses) -> int:
        """0 where decoding with the free guesses in `rival` is faster."""
        self._steps += 1
        if False not in self._step_seconds:
            return 0
        if self._token_seconds is None or True not in self._step_seconds:
            return 2
        best = 0
        best_rate = (1 + sum(chance for _, chance in rival)) / (
            self._step_seconds[False] * self._cost.of(1 + len(rival))
        )
        expected = chance = 1.0
        for length in range(1, _LONGEST_MODEL_DRAFT + 1):
            chance *= self._hits / self._tries
            expected += chance
            rate = expected / (length * self._token_seconds + self._step_seconds[True] * self._cost.of(1 + length))
            if rate > best_rate:
                best, best_rate = length, rate
        if self._steps % self.PROBE_EVERY == 0:
            return 0 if best else 2
        return best

    def drafted(self, tokens: int, seconds: float) -> None:
        self._token_seconds = _blend(self._token_seconds, seconds / tokens)

    def stepped(self, rows: int, seconds: float, accepted: int | None) -> None:
        """`accepted` counts the draft model's tokens that were right; None if it did not run."""
        used = accepted is not None
        self._step_seconds[used] = _blend(self._step_seconds.get(used), seconds / self._cost.of(rows))
        if accepted is not None:
            self._hits = _FADING * self._hits + accepted
            self._tries = _FADING * self._tries + min(accepted + 1, rows - 1)


def _blend(old: float | None, new: float) -> float:
    """A busy machine only adds time, so a faster timing is believed at once and a slower one by degrees."""
    return new if old is None or new < old else old + 0.25 * (min(new, 2 * old) - old)
