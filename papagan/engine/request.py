"""The plain data that crosses the engine's boundary: requests in, events out. No torch here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from papagan.sampling import Sampling

MAX_TOP_LOGPROBS = 20


@dataclass(frozen=True)
class Request:
    """One sequence to score, to continue, or both."""

    prompt: Sequence[int]
    sampling: Sampling = field(default_factory=Sampling)
    max_tokens: int | None = None  # None, or more than fits: the room left in the context. 0 only scores.
    stop: Sequence[str] = ()
    ignore_eos: bool = False
    continues: bool = False  # the output continues the prompt's text, so it keeps its first space
    logprobs: int | None = None  # score generated tokens, each with this many alternatives
    score_from: int | None = None  # score prompt[score_from:] (from 1 on), with `logprobs` alternatives
    json_schema: str | None = None  # JSON text of a schema that the output must fit
    choice: int = 0  # requests that differ only in this draw different numbers from one seed


@dataclass(frozen=True, slots=True)
class Score:
    """A token's log-probability under the model itself, before penalties and temperature."""

    token: int
    logprob: float
    top: Sequence[tuple[int, float]] = ()  # likeliest first


@dataclass(slots=True)
class Event:
    """What a request gained in one step. Its last event has `finish` set; a cancelled request just falls silent.

    `text` can lag behind `tokens` while a character or a possible stop string is unfinished.
    """

    id: int
    text: str = ""
    tokens: Sequence[int] = ()  # the end token included
    scores: Sequence[Score] = ()  # one for each of `tokens`, when logprobs were asked for
    prompt_scores: Sequence[Score] = ()  # whole, on the first event
    cached_tokens: int = 0  # how much of the prompt was reused
    finish: Literal["stop", "length", "error"] | None = None
    error: str | None = None
    param: str | None = None  # set when the error is the request's own fault: the field to blame


@dataclass(frozen=True, slots=True)
class Stats:
    waiting: int = 0
    running: int = 0
    cache_used: int = 0  # tokens of cache that running requests hold
    cache_idle: int = 0  # tokens kept only for reuse, given up on demand


@dataclass(frozen=True)
class EngineInfo:
    """What really runs, as start-up and `/health` report it."""

    backend: str  # "torch" or "llama.cpp"
    device: str  # such as "cpu" or "cuda:0 (NVIDIA H100)"
    dtype: str  # such as "bfloat16" or "Q4_K - Medium"
    kernels: str  # the code path in use, and why if it is a fallback
    parameters: int
    weight_bytes: int
    vocab_size: int  # ids below this are valid input
    context: int
    sequences: int
    cache_tokens: int

    def __str__(self) -> str:
        return (
            f"{self.parameters / 1e6:,.0f} M parameters on {self.device}: {self.backend}, {self.dtype}, "
            f"{self.kernels}. Capacity: {self.sequences} sequences of up to {self.context:,} tokens, "
            f"{self.cache_tokens:,} tokens of cache."
        )
