"""What the scheduler asks of a back end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from papagan.engine.pages import PageTable
from papagan.engine.request import EngineInfo


class Span(NamedTuple):
    """Tokens to run at `start` onward in one slot. Prefill, decode, scoring and checking a draft are all spans."""

    slot: int
    start: int
    tokens: Sequence[int]
    logits: int  # how many of the last positions need logits

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)


@dataclass(frozen=True)
class Limits:
    slots: int  # running sequences and idle prefixes together
    step_tokens: int
    idle_tokens: int  # how much may be kept only for reuse
    rewinds: bool = True  # false for a recurrent model, whose state can be neither cut short nor shared in part
    runs_ahead: bool = False  # `step` returns before its work is done, and takes tokens that are still on the device
    draft_cost: float = 1.0  # the time that one more token adds to a short step, as a share of that step


class Backend(Protocol):
    info: EngineInfo
    limits: Limits
    pages: PageTable  # the scheduler reserves here before it hands in a span

    def step(self, spans: Sequence[Span], tokens: Tensor | None = None) -> Tensor:
        """Logits, one row for each position asked for, on the device and good until the next step.

        `tokens`, given only if `limits.runs_ahead`, replaces the one token of each span.
        """

    def fork(self, source: int, empty_slot: int, length: int) -> None:
        """Let another slot start with the first `length` tokens of `source`."""

    def truncate(self, slot: int, length: int) -> None:
        """Roll back; 0 empties the slot."""

    def close(self) -> None: ...
