"""What is refused before it reaches the worker: requests that cannot run, and those for which the queue is too long."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from papagan.engine.request import MAX_TOP_LOGPROBS, EngineInfo, Request
from papagan.errors import QueueFull, RequestError

_LARGER = 8  # a submission counts against a newcomer as at most this many times the newcomer's size


def check_request(request: Request, info: EngineInfo, adapters: Collection[str]) -> None:
    length = len(request.prompt)
    if length == 0:
        raise RequestError("The prompt is empty.", "prompt")
    if length + (request.max_tokens != 0) > info.context:
        raise RequestError(
            f"This model's maximum context length is {info.context} tokens. However, the prompt has {length} tokens"
            f"{', which leaves no room for an answer' if length == info.context else ''}. Shorten it.",
            "prompt",
            "context_length_exceeded",
        )
    check_ids(request.prompt, info.vocab_size, "prompt")
    check_ids(request.sampling.logit_bias, info.vocab_size, "logit_bias")
    check_ids(request.stop_token_ids, info.vocab_size, "stop_token_ids")
    if not all(isinstance(stop, str) for stop in request.stop):
        raise RequestError("stop is a string or a list of strings.", "stop")
    if request.max_tokens is not None and (not isinstance(request.max_tokens, int) or request.max_tokens < 0):
        raise RequestError("max_tokens is a number of tokens, or -1 for as many as fit.", "max_tokens")
    if request.logprobs is not None and not 0 <= request.logprobs <= MAX_TOP_LOGPROBS:
        raise RequestError(f"Ask for 0 to {MAX_TOP_LOGPROBS} alternatives a token.", "logprobs")
    if request.score_from is not None and not 1 <= request.score_from <= length:
        raise RequestError("Scoring starts inside the prompt, after its first token.", "prompt")
    check_adapter(request.adapter, adapters)


def check_adapter(name: str | None, adapters: Collection[str]) -> None:
    if name is not None and name not in adapters:
        raise RequestError(f"There is no adapter named {name!r}. Loaded: {', '.join(adapters) or 'none'}.", "adapter")


def check_ids(ids: Collection[int], vocab_size: int, param: str) -> None:
    for token in ids:
        if not isinstance(token, int) or not 0 <= token < vocab_size:
            raise RequestError(
                f"Token id {token!r} in {param} is outside the vocabulary (0 to {vocab_size - 1}).", param
            )


@dataclass(eq=False)
class Submission:
    owner: str | None
    unfinished: int


def check_queue(held: Sequence[Submission], new: Submission, capacity: int) -> None:
    """A queue that one owner or one large submission has filled still takes the others, up to twice its capacity."""
    total = sum(submission.unfinished for submission in held)
    # An idle engine takes any batch, or one larger than the queue could never be served.
    if not held or total + new.unfinished <= capacity:
        return
    counts = Counter({new.owner: new.unfinished})
    for submission in held:
        counts[submission.owner] += min(submission.unfinished, _LARGER * new.unfinished)
    if counts[new.owner] > max(1, capacity // len(counts)) or counts.total() > 2 * capacity:
        raise QueueFull(f"The server is busy with {total} requests. Try again shortly.")
