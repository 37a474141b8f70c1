"""One request while it runs: its tokens, its random numbers, its text and when it ends."""

import math
import random
from typing import Literal

from torch import Tensor

from papagan.engine.drafts import Drafter
from papagan.engine.grammar import Grammar
from papagan.engine.penalties import Dry, PresenceAndFrequency, Repetition, Rule, add_to
from papagan.engine.request import Event, Request, Score
from papagan.engine.sampler import FAILED, score
from papagan.engine.stopping import StopFilter
from papagan.errors import PapaganError
from papagan.tokenizer import Decoder, Tokenizer

_NOT_FINITE = "The model's output was not a number. Its weights may be damaged, or need --dtype float32."


class Job:
    def __init__(
        self,
        number: int,
        request: Request,
        tokenizer: Tokenizer,
        end_ids: frozenset[int],
        context: int,
        grammar: Grammar | None,
    ) -> None:
        self.id, self.request = number, request
        self.tokens = list(request.prompt)
        self.last_length = min(
            context, len(self.tokens) + (context if request.max_tokens is None else request.max_tokens)
        )
        self.cached_tokens: int | None = None
        self.finish: Literal["stop", "length", "error"] | None = None
        self.drafter = Drafter(self.tokens)
        self.rules = _rules(request, tokenizer, grammar)
        self._grammar = grammar
        self._end_ids = frozenset() if request.ignore_eos else end_ids
        self._decoder = Decoder(tokenizer, continues=request.continues)
        self._stops = StopFilter(request.stop)
        self._prompt_scores: list[Score] = []
        seed = request.sampling.seed
        self._random = random.Random(None if seed is None else f"{seed}/{request.choice}")
        self._draws: list[float] = []

    @property
    def generates(self) -> bool:
        return self.last_length > len(self.request.prompt)

    @property
    def input_length(self) -> int:
        """How many tokens the model must have read. Scoring alone never needs it to read the last."""
        return len(self.tokens) if self.generates else max(1, len(self.tokens) - 1)

    @property
    def first_needed(self) -> int:
        """The first position whose logits are still wanted, and so where reuse of a prefix must stop."""
        if self.request.score_from is None or len(self.tokens) > len(self.request.prompt):
            return self.input_length - 1
        return min(self.request.score_from - 1 + len(self._prompt_scores), self.input_length - 1)

    def draw(self, position: int) -> float:
        """Tied to the position, so that drafts, batching and being requeued cannot change a seeded answer."""
        index = position + 1 - len(self.request.prompt)
        while len(self._draws) <= index:
            self._draws.append(self._random.random())
        return self._draws[index]

    def score_prompt(self, logits: Tensor, position: int) -> None:
        """`logits` start at `position`; rows past the scored part of the prompt are passed over."""
        if self.request.score_from is None:
            return
        first = self.request.score_from + len(self._prompt_scores)
        if targets := self.request.prompt[first : position + 1 + len(logits)]:
            rows = logits[first - 1 - position :][: len(targets)]
            self._prompt_scores += score(rows.log_softmax(-1), targets, self.request.logprobs or 0)

    def adjust(self, logits: Tensor) -> None:
        for row in logits:
            add_to(row, self.request.sampling.logit_bias)
            for rule in self.rules:
                rule.apply(row)

    def advance(self, sampled: list[int], draft: list[int], logprobs: Tensor | None) -> Event:
        """Take sampled tokens for as long as the draft foresaw them: later rows assumed that it did."""
        event = Event(self.id, cached_tokens=self.cached_tokens or 0)
        if len(self.tokens) == len(self.request.prompt):
            event.prompt_scores = self._prompt_scores
            if any(math.isnan(each.logprob) for each in self._prompt_scores):
                raise PapaganError(_NOT_FINITE)
        taken: list[int] = []
        for token, foreseen in zip(sampled, [*draft, None], strict=False):
            event.text += self._append(token)
            taken.append(token)
            if self.finish or token != foreseen:
                break
        if not self.generates:
            self.finish = "length"
        if self.finish:
            event.text += self._stops.push(self._decoder.flush()) + self._stops.flush()
        if logprobs is not None:
            event.scores = score(logprobs[: len(taken)], taken, self.request.logprobs or 0)
        event.tokens, event.finish = taken, self.finish
        return event

    def _append(self, token: int) -> str:
        if token == FAILED:
            raise PapaganError(_NOT_FINITE)
        self.tokens.append(token)
        if token in self._end_ids:
            self.finish = "stop"
            return ""
        self.drafter.observe()
        for rule in self.rules:
            rule.observe(token)
        text = self._stops.push(self._decoder.push(token))
        if self._stops.stopped or (self._grammar is not None and self._grammar.complete):
            self.finish = "stop"
        elif len(self.tokens) >= self.last_length:
            self.finish = "length"
        return text


def _rules(request: Request, tokenizer: Tokenizer, grammar: Grammar | None) -> list[Rule]:
    sampling = request.sampling
    rules: list[Rule] = []
    if sampling.repetition_penalty != 1:
        rules.append(Repetition(sampling.repetition_penalty, request.prompt))
    if sampling.presence_penalty or sampling.frequency_penalty:
        rules.append(PresenceAndFrequency(sampling.presence_penalty, sampling.frequency_penalty))
    if grammar is not None:
        rules.append(grammar)
    elif sampling.dry_multiplier:  # structured output repeats itself by design
        rules.append(Dry(sampling, request.prompt, tokenizer.token_bytes))
    return rules
