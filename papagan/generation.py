"""The neutral requests and events that every protocol, the Python API, `chat` and `batch` share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from papagan.engine.constraint import Constraint
from papagan.engine.request import Event, Request, Result, Score
from papagan.text.messages import Message, Tool, ToolCall
from papagan.text.parser import Delta, Reasoning, ReplyParser, Text
from papagan.tokenizer import Tokenizer

FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True, kw_only=True)
class GenerationRequest:
    sampling: Mapping[str, Any] = field(default_factory=dict)  # fields of `Sampling`; None is the model's default
    n: int = 1
    max_tokens: int | None = None  # None, -1 or too many: the room that is left
    stop: Sequence[str] = ()
    stop_token_ids: Sequence[int] = ()
    ignore_eos: bool = False
    logprobs: int | None = None  # alternatives for each token
    constraint: Constraint | None = None
    adapter: str | None = None
    owner: str | None = ""  # this and the next are those of `Request`
    scope: str = ""


@dataclass(frozen=True, kw_only=True)
class ChatRequest(GenerationRequest):
    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    tool_name: str | None = None  # the one tool that must be called
    parallel_tool_calls: bool = True
    template_kwargs: Mapping[str, Any] | None = None
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    truncate_history: bool = False


@dataclass(frozen=True, kw_only=True)
class CompletionRequest(GenerationRequest):
    prompts: Sequence[str | Sequence[int]]  # each has `n` choices in a row
    parse_special: bool | None = None
    score_prompt: bool = False


@dataclass(slots=True)
class Scores:
    """Log-probabilities, with the unparsed text that came with them. They precede that text's events."""

    generated: Result


@dataclass(slots=True)
class Finish:
    reason: FinishReason
    stop: str | int | None = None  # the stop string or stop token that ended the answer


AnswerEvent = Delta | Scores | Finish


@dataclass(slots=True)
class Usage:
    """In tokens, for a whole request."""

    prompt: int = 0  # each prompt once, however many answers it has
    cached: int = 0
    generated: int = 0
    reasoning: int = 0  # part of `generated`


@dataclass
class Answer:
    """One choice, added up so far."""

    usage: Usage
    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)  # the whole ones
    finish_reason: FinishReason | None = None
    stop: str | int | None = None
    tokens: list[int] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    prompt_scores: list[Score] = field(default_factory=list)
    probabilities: dict[str, float] | None = None  # of a choice's labels, where logprobs were asked for

    @property
    def message(self) -> Message:
        """For the conversation's history."""
        return Message("assistant", self.text, self.reasoning, tuple(self.tool_calls))


class Generation:
    """A prepared request: what to submit to the engine, all at once, and how to read what comes back.

    `requests` has one for each choice, and then for each prompt one that scores each of `labels`.
    """

    def __init__(
        self,
        requests: list[Request],
        n: int,
        tokenizer: Tokenizer,
        *,
        parsers: Sequence[ReplyParser] = (),
        labels: Sequence[str] = (),
        dropped_messages: int = 0,
    ) -> None:
        self.requests = requests
        choices = len(requests) // (n + len(labels)) * n
        self.prompts = [list(request.prompt) for request in requests[:choices:n]]
        self.usage = Usage(prompt=sum(map(len, self.prompts)))
        self.answers = [Answer(self.usage) for _ in range(choices)]
        self.dropped_messages = dropped_messages
        self._n, self._tokenizer, self._parsers, self._labels = n, tokenizer, parsers, labels
        self._label_logprobs: list[dict[str, float]] = [{} for _ in self.prompts]
        self._counted: set[int] = set()  # choices whose cached tokens are in `usage`

    def read(self, index: int, gained: Event | Result) -> list[tuple[int, AnswerEvent]]:
        """The events, each with its choice, for what request `index` has gained. Errors are the caller's to handle."""
        if index >= len(self.answers):
            return self._read_label(index - len(self.answers), gained)
        answer = self.answers[index]
        answer.tokens += gained.tokens
        self.usage.generated += len(gained.tokens)
        if index % self._n == 0 and index not in self._counted:
            self._counted.add(index)
            self.usage.cached += gained.cached_tokens
        events: list[tuple[int, AnswerEvent]] = []
        request = self.requests[index]
        if request.logprobs is not None or request.score_from is not None:
            answer.scores += gained.scores
            answer.prompt_scores += gained.prompt_scores
            events.append((index, Scores(_as_result(gained))))
        for delta in self._deltas(index, gained):
            if isinstance(delta, Text):
                answer.text += delta.text
            elif isinstance(delta, Reasoning):
                answer.reasoning += delta.text
            events.append((index, delta))
        if gained.finish:
            self._conclude(index, gained)
            events += self._finishes([index])
        return events

    def _deltas(self, index: int, gained: Event | Result) -> Sequence[Delta]:
        if not self._parsers:
            return [Text(gained.text)] if gained.text else []
        parser = self._parsers[index]
        deltas = parser.push(gained.text)
        return deltas + parser.finish() if gained.finish else deltas

    def _conclude(self, index: int, gained: Event | Result) -> None:
        answer = self.answers[index]
        cut = gained.finish == "length"
        if self._parsers:
            answer.tool_calls = list(self._parsers[index].calls)
            cut = cut or self._parsers[index].cut
        answer.finish_reason = "length" if cut else "tool_calls" if answer.tool_calls else "stop"
        answer.stop = gained.stop
        if answer.reasoning:
            self.usage.reasoning += min(len(answer.tokens), len(self._tokenizer.encode(answer.reasoning)))

    def _read_label(self, number: int, gained: Event | Result) -> list[tuple[int, AnswerEvent]]:
        if not gained.finish:
            return []
        prompt, label = divmod(number, len(self._labels))
        self._label_logprobs[prompt][self._labels[label]] = sum(score.logprob for score in gained.prompt_scores)
        return self._finishes(range(prompt * self._n, (prompt + 1) * self._n))

    def _finishes(self, choices: Sequence[int]) -> list[tuple[int, AnswerEvent]]:
        """For those of one prompt's choices that have ended, once its labels are all scored."""
        logprobs = self._label_logprobs[choices[0] // self._n]
        if len(logprobs) < len(self._labels):
            return []
        events: list[tuple[int, AnswerEvent]] = []
        for choice in choices:
            answer = self.answers[choice]
            if answer.finish_reason is not None:
                answer.probabilities = _normalised(logprobs, self._labels) if self._labels else None
                events.append((choice, Finish(answer.finish_reason, answer.stop)))
        return events


def _normalised(logprobs: Mapping[str, float], labels: Sequence[str]) -> dict[str, float]:
    highest = max(logprobs.values())
    total = sum(math.exp(logprob - highest) for logprob in logprobs.values())
    return {label: math.exp(logprobs[label] - highest) / total for label in labels}


def _as_result(gained: Event | Result) -> Result:
    if isinstance(gained, Result):
        return gained
    result = Result()
    result.add(gained)
    return result
