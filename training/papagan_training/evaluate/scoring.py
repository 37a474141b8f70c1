"""Log-probabilities through the engine, with nothing computed twice."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from papagan.api import Model
from papagan.engine.request import Request
from papagan.errors import PapaganError
from papagan.tokenizer import common_prefix

T = TypeVar("T")
# Told the share of a task that has just been done.
Advance = Callable[[float], None]
# Enough to keep a GPU's batches full, and few enough that long prompts take little memory.
_TOGETHER = 256


@dataclass(frozen=True)
class Rivals:
    """Token sequences that are equal before `start` and scored from there on."""

    sequences: Sequence[list[int]]
    start: int


def log_probabilities(model: Model, contests: Iterable[Rivals], done: Callable[[], None]) -> Iterator[list[float]]:
    """For each contest, the summed log-probability of each sequence. `done` is called once for each contest.

    The engine computes a shared prefix once. Where rivals also begin alike after `start`, the later one takes those
    tokens' scores from the earlier, which makes equal sequences tie exactly.
    """
    for chunk in _chunks(contests):
        plans = [_plan(rivals) for rivals in chunk]
        requests: list[Request] = []
        lasts = set()
        for rivals, plan in zip(chunk, plans, strict=True):
            for ids, (_, own) in zip(rivals.sequences, plan, strict=True):
                if own < len(ids):
                    requests.append(Request(ids, max_tokens=0, score_from=own))
            lasts.add(len(requests) - 1)
        scores: list[list[float]] = [[] for _ in requests]
        for index, event in model.events(requests):
            scores[index] += (score.logprob for score in event.prompt_scores)
            if event.finish and index in lasts:
                done()
        answers = iter(scores)
        for rivals, plan in zip(chunk, plans, strict=True):
            tokens: list[list[float]] = []
            for ids, (lender, own) in zip(rivals.sequences, plan, strict=True):
                borrowed = [] if lender is None else tokens[lender][: own - rivals.start]
                tokens.append(borrowed + (next(answers) if own < len(ids) else []))
            sums = [math.fsum(each) for each in tokens]
            if not all(map(math.isfinite, sums)):
                raise PapaganError(f"{model.name} gives scores that are not finite. Try --dtype float32.")
            yield sums


def _plan(rivals: Rivals) -> list[tuple[int | None, int]]:
    """For each sequence, the earlier one that it shares most with, and where its own tokens start."""
    plan: list[tuple[int | None, int]] = []
    tails = [ids[rivals.start :] for ids in rivals.sequences]
    for number, tail in enumerate(tails):
        shared, lender = max(((common_prefix(tail, tails[n]), n) for n in range(number)), default=(0, None))
        plan.append((lender, rivals.start + shared))
    return plan


def _chunks(items: Iterable[T]) -> Iterator[list[T]]:
    stream = iter(items)
    while chunk := list(islice(stream, _TOGETHER)):
        yield chunk


def document_start(model: Model) -> list[int]:
    if not (start := model.text_prompt("")):
        raise PapaganError(f"{model.name} has neither a BOS nor an EOS token, so a text's first token has no score.")
    return start
