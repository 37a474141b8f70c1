"""What the scheduler asks of a back end."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from papagan.engine.pages import PageTable
from papagan.engine.request import EngineInfo

FAILED = -1  # stands for a token where the logits held NaN, or nothing was allowed


class Span(NamedTuple):
    """Tokens to run at `start` onward in one slot. Prefill, decode, scoring and checking a draft are all spans."""

    slot: int
    start: int
    tokens: Sequence[int]
    adapter: int = 0  # 0 is the base model; n is the nth of `options.adapters`, counted from 1
    follows: int | None = None  # only if `limits.runs_ahead`: its one token is that pick's of the step before

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)


class Amounts(NamedTuple):
    tokens: NDArray[np.int32]  # distinct
    values: NDArray[np.float32]


@dataclass(slots=True)
class Pick:
    """What is wanted of one position's logits. The fields apply in this order."""

    row: int  # among the step's tokens, span after span; picks come in rising order, one a row at most
    logprobs: int | None = None  # the token's log-probability under the model itself, with this many alternatives
    given: int | None = None  # score this token and sample nothing
    bias: Amounts | None = None  # added
    repeated: NDArray[np.int32] | None = None  # distinct; their logits shrink by `repetition_penalty`
    repetition_penalty: float = 1.0
    penalties: Amounts | None = None  # added: presence, frequency and DRY
    allowed: NDArray[np.uint32] | None = None  # a bit for each token, lowest first
    temperature: float = 0.0  # below `sampling.GREEDY_BELOW`: the likeliest, the lowest id among equals
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    draw: float = 0.0  # uniform in [0, 1); a back end turns it into a token of that distribution, the same every time


class Picked(NamedTuple):
    """A row for each pick. Only ids below `info.vocab_size` take part."""

    tokens: NDArray[np.int32]  # or FAILED
    logprobs: NDArray[np.float32]  # meaningful where asked for
    top_tokens: NDArray[np.int32]  # [picks, the most alternatives asked for in this step], likeliest first
    top_logprobs: NDArray[np.float32]

    def result(self) -> "Picked":
        """A back end that is done when `step` returns hands this back as its `Pending`."""
        return self


class Pending(Protocol):
    def result(self) -> Picked:
        """Wait for the step. The arrays must stay good while one more step is started."""


class StepCost(NamedTuple):
    """What each further token adds to a step, as a share of a step of one token."""

    cheap_rows: int = 1  # up to this many tokens, the step mostly waits for the weights
    cheap: float = 0.0
    dear: float = 0.15

    def of(self, rows: int) -> float:
        return 1 + self.cheap * (min(rows, self.cheap_rows) - 1) + self.dear * max(0, rows - self.cheap_rows)


@dataclass(frozen=True)
class Limits:
    slots: int  # running sequences and idle prefixes together
    step_tokens: int
    idle_tokens: int  # how much may be kept only for reuse
    rewinds: bool = True  # false for a recurrent model, whose state can be neither cut short nor shared in part
    runs_ahead: bool = False  # `step` returns before its work is done, and any of its spans may have `follows`
    drafts: bool = False
    cost: StepCost = field(default_factory=StepCost)  # sizes drafts and fair shares


class Backend(Protocol):
    info: EngineInfo
    limits: Limits
    pages: PageTable  # the scheduler reserves here before it hands in a span

    def step(self, spans: Sequence[Span], picks: Sequence[Pick]) -> Pending:
        """Make `pages.copies`, then start the work."""

    def fork(self, source: int, empty_slot: int, length: int) -> None:
        """Let another slot start with the first `length` tokens of `source`."""

    def truncate(self, slot: int, length: int) -> None:
        """Roll back; 0 empties the slot."""

    def close(self) -> None: ...


@runtime_checkable
class DraftModel(Protocol):
    """A back end that also holds a cheaper copy of its model."""

    def draft(self, span: Span, picks: Sequence[Pick]) -> list[int]:
        """Guess the tokens that follow the one token of `span`, each sampled by its pick, whose `row` is 0.

        It makes `pages.copies` first, and may write the cache at `len(picks)` positions from `span.start`, which the
        next step writes again. It may give fewer tokens, such as none while the copy is not ready.
        """
