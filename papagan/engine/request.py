"""The plain data that crosses the engine's boundary: requests in, events out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from papagan.engine.constraint import Constraint
from papagan.sampling import Sampling

MAX_TOP_LOGPROBS = 20


@dataclass(frozen=True)
class Request:
    """One sequence to score, to continue, or both."""

    prompt: Sequence[int]
    sampling: Sampling = field(default_factory=Sampling)
    max_tokens: int | None = None  # None, or more than fits: the room left in the context. 0 only scores.
    stop: Sequence[str] = ()
    stop_token_ids: Sequence[int] = ()
    ignore_eos: bool = False
    continues: bool = False  # the output continues the prompt's text, so it keeps its first space
    logprobs: int | None = None  # score generated tokens, each with this many alternatives
    score_from: int | None = None  # score prompt[score_from:] (from 1 on), with `logprobs` alternatives
    constraint: Constraint | None = None
    choice: int = 0  # requests that differ only in this draw different numbers from one seed
    adapter: str | None = None
    # Who asks, for fair shares and the prefix cache. None is the program itself, which reuses prefixes to the token.
    owner: str | None = None
    scope: str = ""  # one of the owner's users; scopes share no cache but their openings
    shared_prefix: int = 0  # how many tokens of the prompt are its opening: system text and tools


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
    stop: str | int | None = None  # the stop string or stop token that ended it
    finish: Literal["stop", "length", "error"] | None = None
    error: str | None = None
    param: str | None = None  # set when the error is the request's own fault: the field to blame


@dataclass
class Result:
    """A request's events, added up."""

    text: str = ""
    tokens: list[int] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    prompt_scores: list[Score] = field(default_factory=list)
    cached_tokens: int = 0
    finish: str | None = None
    stop: str | int | None = None

    def add(self, event: Event) -> None:
        self.text += event.text
        self.tokens += event.tokens
        self.scores += event.scores
        self.prompt_scores += event.prompt_scores
        self.cached_tokens, self.finish, self.stop = event.cached_tokens, event.finish, event.stop


@dataclass(frozen=True, slots=True)
class Stats:
    waiting: int = 0
    running: int = 0
    cache_used: int = 0  # tokens of cache that running requests hold
    cache_idle: int = 0  # tokens kept only for reuse, given up on demand


@dataclass(frozen=True)
class EngineInfo:
    """What really runs, as start-up and `/health` report it."""

    backend: str  # "native", "torch" or "llama.cpp"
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
