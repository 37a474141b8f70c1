"""Log-probabilities and replies through the engine, with nothing computed twice."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

from papagan.api import Model
from papagan.engine.request import Request
from papagan.errors import PapaganError
from papagan.generation import Generation
from papagan.tokenizer import common_prefix

T = TypeVar("T")
# Told the share of a task that has just been done.
Advance = Callable[[float], None]
# Enough to keep a GPU's batches full, and few enough that long prompts take little memory.
_TOGETHER = 256
# Templates that know this argument then ask for the answer alone.
NO_REASONING = {"enable_thinking": False}


@dataclass(frozen=True)
class Continuations:
    """Token sequences that are equal before `start` and scored from there on."""

    sequences: Sequence[list[int]]
    start: int


def log_probabilities(model: Model, items: Iterable[Continuations], done: Callable[[], None]) -> Iterator[list[float]]:
    """For each item, the summed log-probability of each sequence. `done` is called once for each item.

    The engine computes a shared prefix once. Where choices also begin alike after `start`, the later one takes those
    tokens' scores from the earlier, which makes equal sequences tie exactly.
    """
    for chunk in _chunks(items):
        plans = [_plan(choices) for choices in chunk]
        requests: list[Request] = []
        lasts = set()
        for choices, plan in zip(chunk, plans, strict=True):
            for ids, (_, own) in zip(choices.sequences, plan, strict=True):
                if own < len(ids):
                    requests.append(Request(ids, max_tokens=0, score_from=own))
            lasts.add(len(requests) - 1)
        scores: list[list[float]] = [[] for _ in requests]
        for index, event in model.events(requests):
            scores[index] += (score.logprob for score in event.prompt_scores)
            if event.finish and index in lasts:
                done()
        answers = iter(scores)
        for choices, plan in zip(chunk, plans, strict=True):
            tokens: list[list[float]] = []
            for ids, (source, own) in zip(choices.sequences, plan, strict=True):
                shared = [] if source is None else tokens[source][: own - choices.start]
                tokens.append(shared + (next(answers) if own < len(ids) else []))
            sums = [math.fsum(each) for each in tokens]
            if not all(map(math.isfinite, sums)):
                raise PapaganError(f"{model.name} gives scores that are not finite. Try --dtype float32.")
            yield sums


def _plan(choices: Continuations) -> list[tuple[int | None, int]]:
    """For each sequence, the earlier one that it shares most with, and where its own tokens start."""
    plan: list[tuple[int | None, int]] = []
    tails = [ids[choices.start :] for ids in choices.sequences]
    for number, tail in enumerate(tails):
        shared, source = max(((common_prefix(tail, tails[n]), n) for n in range(number)), default=(0, None))
        plan.append((source, choices.start + shared))
    return plan


def _chunks(items: Iterable[T]) -> Iterator[list[T]]:
    stream = iter(items)
    return iter(lambda: list(islice(stream, _TOGETHER)), [])


def generate(model: Model, prepared: Iterable[Generation], done: Callable[[], None]) -> tuple[list[str], int]:
    """The text of each reply, and how many prompts lost their start to leave room for one."""
    replies, cut, context, keep = [], 0, model.info.context, int(model.tokenizer.add_bos)
    for chunk in _chunks(prepared):
        requests = [generation.requests[0] for generation in chunk]
        for number, request in enumerate(requests):
            excess = len(request.prompt) + min(request.max_tokens or context, context // 4) - context
            if excess > 0:
                prompt = [*request.prompt[:keep], *request.prompt[keep + excess :]]
                requests[number] = replace(request, prompt=prompt, shared_prefix=0)
                cut += 1
        for index, event in model.events(requests):
            chunk[index].read(0, event)
            if event.finish:
                done()
        replies += [generation.answers[0].text for generation in chunk]
    return replies, cut


def document_start(model: Model) -> list[int]:
    start = model.text_prompt("")
    if not start:
        raise PapaganError(f"{model.name} has neither a BOS nor an EOS token, so a text's first token has no score.")
    return start
