"""One request while it runs: its tokens, its random numbers, its text and when it ends."""

import random
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from papagan.engine.backend import FAILED, Pick, Picked
from papagan.engine.drafts import LONGEST_DRAFT, Guesses, PromptLookup
from papagan.engine.processors import as_amounts, logits_processors
from papagan.engine.request import Event, Request, Score
from papagan.engine.stopping import StopFilter
from papagan.errors import PapaganError
from papagan.tokenizer import Decoder, Tokenizer

if TYPE_CHECKING:
    from papagan.engine.masks import Matcher

NOT_FINITE = "The model's output is not a number. Its weights may be damaged, or need --dtype float32."
_WORTH_A_MASK = 0.3  # the chance of a guess


class Job:
    def __init__(
        self, number: int, request: Request, tokenizer: Tokenizer, end_ids: frozenset[int], context: int
    ) -> None:
        self.id, self.request = number, request
        self.tokens = list(request.prompt)
        self.last_length = min(
            context, len(self.tokens) + (context if request.max_tokens is None else request.max_tokens)
        )
        self.generates = self.last_length > len(self.tokens)
        self.adapter = 0
        self.matcher: Matcher | None = None
        self.cached_tokens: int | None = None
        self.finish: Literal["stop", "length"] | None = None
        self._tokenizer = tokenizer
        self._lookup = PromptLookup(self.tokens)
        self._bias = as_amounts(request.sampling.logit_bias)
        self._processors = logits_processors(request, tokenizer.token_bytes, self.last_length)
        self._end_ids = frozenset(request.stop_token_ids).union(() if request.ignore_eos else end_ids)
        # What a constraint spells has no dummy prefix.
        exact = request.constraint is not None and request.constraint.kind != "llguidance"
        self._decoder = Decoder(tokenizer, continues=request.continues or exact)
        self._stops = StopFilter(request.stop)
        self._prompt_scores: list[Score] = []
        seed = request.sampling.seed
        self._random = random.Random(None if seed is None else f"{seed}/{request.choice}")
        self._draws: list[float] = []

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

    @property
    def stateless(self) -> bool:
        """Whether a pick can be made before the token that it follows is known."""
        return not self._processors and self.matcher is None

    def guess(self, least_chance: float) -> Guesses:
        """What the text so far suggests, and what the constraint forces."""
        most = min(LONGEST_DRAFT, self.last_length - len(self.tokens) - 1)
        if self.matcher is None:
            return self._lookup.guess(least_chance, most)
        return self.matcher.outlook.guesses[:most]

    def scoring_picks(self, row: int, start: int, end: int) -> list[Pick]:
        """For the prompt's tokens that are still to be scored, in a span from `start` to `end` that begins at `row`."""
        request = self.request
        if request.score_from is None:
            return []
        first = max(start, request.score_from - 1 + len(self._prompt_scores))
        positions = range(first, min(end, len(request.prompt) - 1))
        return [Pick(row + place - start, request.logprobs or 0, request.prompt[place + 1]) for place in positions]

    def pick(self, row: int, position: int) -> Pick:
        """For the token after `position`."""
        # The draw is tied to the position, so that drafts, batching and being requeued cannot change a seeded answer.
        index = position + 1 - len(self.request.prompt)
        while len(self._draws) <= index:
            self._draws.append(self._random.random())
        sampling = self.request.sampling
        pick = Pick(
            row,
            self.request.logprobs,
            bias=self._bias,
            temperature=sampling.temperature,
            top_k=sampling.top_k,
            top_p=sampling.top_p,
            min_p=sampling.min_p,
            draw=self._draws[index],
        )
        for processor in self._processors:
            processor.apply(pick)
        if self.matcher is not None:
            pick.allowed = self.matcher.outlook.masks[position + 1 - len(self.tokens)]
        return pick

    def draft_picks(self, row: int, draft: Sequence[int]) -> list[Pick]:
        """For the token after each drafted one, the first of which is at `row`."""
        picks = []
        for offset, token in enumerate(draft):
            for processor in self._processors:
                processor.push(token)
            picks.append(self.pick(row + offset, len(self.tokens) + offset))
        for processor in self._processors:
            for token in reversed(draft):
                processor.pop(token)
        return picks

    def add_prompt_scores(self, picked: Picked, first: int, count: int) -> None:
        if FAILED in picked.tokens[first : first + count]:
            raise PapaganError(NOT_FINITE)
        self._prompt_scores += self._scores(picked, first, count)

    def advance(self, sampled: list[int], draft: Sequence[int], picked: Picked, first: int) -> Event:
        """Take sampled tokens, from pick `first` on, for as long as the draft foresaw them: later rows assumed so."""
        event = Event(self.id, cached_tokens=self.cached_tokens or 0)
        if len(self.tokens) == len(self.request.prompt):
            event.prompt_scores = self._prompt_scores
        count = 0
        for token in sampled:
            self._append(token)
            count += 1
            if self.finish or count > len(draft) or token != draft[count - 1]:
                break
        event.tokens = sampled[:count]
        if self.request.logprobs is not None:
            event.scores = self._scores(picked, first, count)
        # Only a matcher can tell whether the last token made its text whole.
        if self.finish is None and self.matcher is None and len(self.tokens) >= self.last_length:
            self.finish = "length"
        return self._with_text(event)

    def advance_matcher(self, tokens: Sequence[int], *, drafting: bool) -> None:
        assert self.matcher is not None
        suggested = self._lookup.guess(_WORTH_A_MASK, LONGEST_DRAFT) if drafting else None
        self.matcher.advance(list(tokens), suggested)

    def follow_matcher(self) -> Event | None:
        """Once the matcher is ready: the last event, if the answer ends here."""
        assert self.matcher is not None
        if self.matcher.grammar.error is not None:
            raise self.matcher.grammar.error
        if self.matcher.outlook.masks and len(self.tokens) < self.last_length:
            return None
        self.finish = "length" if self.matcher.outlook.masks else "stop"
        return self._with_text(Event(self.id, cached_tokens=self.cached_tokens or 0))

    def _append(self, token: int) -> None:
        if token == FAILED:
            raise PapaganError(NOT_FINITE)
        self.tokens.append(token)
        if token in self._end_ids:
            self.finish = "stop"
            return
        for processor in self._processors:
            processor.push(token)
        if self._tokenizer.token_bytes[token]:
            self._stops.push(self._decoder.push(token))
        else:
            self._stops.push_control(self._tokenizer.pieces[token])
        if self._stops.matched is not None:
            self.finish = "stop"

    def _with_text(self, event: Event) -> Event:
        if self.finish:
            self._stops.push(self._decoder.flush())
            event.finish, event.stop = self.finish, self._stops.matched
            if self.finish == "stop" and self.tokens[-1] in self.request.stop_token_ids:
                event.stop = self.tokens[-1]
        event.text = self._stops.take(last=self.finish is not None)
        return event

    def _scores(self, picked: Picked, first: int, count: int) -> list[Score]:
        rows, width = slice(first, first + count), self.request.logprobs or 0
        columns = (
            picked.tokens[rows].tolist(),
            picked.logprobs[rows].tolist(),
            picked.top_tokens[rows, :width].tolist(),
            picked.top_logprobs[rows, :width].tolist(),
        )
        return [
            Score(token, logprob, list(zip(ids, values, strict=True)))
            for token, logprob, ids, values in zip(*columns, strict=True)
        ]
