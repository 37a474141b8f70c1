"""What a protocol writes: the wording of one request's neutral events, and the two shapes that the APIs have."""

import json
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from papagan.generation import AnswerEvent, Finish, Generation, Scores
from papagan.logprobs import Placer, as_list
from papagan.text.parser import CallStart, Reasoning, Text
from papagan_server.catalog import Served
from papagan_server.errors import ApiError
from papagan_server.generation_fields import GenerationBody

B = TypeVar("B", bound=GenerationBody)

# ASCII only: some clients split a line at a raw U+2028.
dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Reply(ABC, Generic[B]):
    ID_PREFIX: str

    def __init__(self, body: B, served: Served, generation: Generation) -> None:
        self.body, self.served, self.generation = body, served, generation
        self.tokenizer = served.model.tokenizer
        self.id = self.ID_PREFIX + secrets.token_hex(16)
        self.created = int(time.time())

    def placer(self, choice: int, offset: int = 0) -> Placer:
        return Placer(self.tokenizer, continues=self.generation.requests[choice].continues, offset=offset)

    @abstractmethod
    def whole(self, events: Sequence[tuple[int, AnswerEvent]]) -> str:
        """The reply to a request that does not stream, from all of its events, each with its choice."""

    def opening(self) -> str:
        return ""

    @abstractmethod
    def frames(self, choice: int, event: AnswerEvent) -> str:
        """What to stream for this event. It runs for every token."""

    @abstractmethod
    def closing(self) -> str: ...

    @abstractmethod
    def failure(self, error: ApiError) -> str: ...


class ChoicesReply(Reply[B]):
    """A list of choices, and usage: chat and text completions."""

    OBJECTS: tuple[str, str]  # the `object` of a whole reply and of a chunk

    def __init__(self, body: B, served: Served, generation: Generation) -> None:
        super().__init__(body, served, generation)
        head = {"id": self.id, "object": self.OBJECTS[body.stream], "created": self.created, "model": served.name}
        self._head = dumps(head).removesuffix("}") + ',"choices":['
        self._tail = '],"usage":null}\n\n' if body.stream_options.include_usage else "]}\n\n"

    @abstractmethod
    def add_scores(self, choice: int, event: Scores) -> None:
        """Keep them for the choice's next chunk, or for its whole form."""

    @abstractmethod
    def whole_choice(self, choice: int) -> dict[str, Any]: ...

    def ending(self, choice: int) -> dict[str, Any]:
        """The fields of a choice that are known only at its end."""
        answer = self.generation.answers[choice]
        labels = {} if answer.probabilities is None else {"probabilities": answer.probabilities}
        return {"finish_reason": answer.finish_reason} | labels

    def chunk(self, choice: str) -> str:
        if self.body.stream_options.continuous_usage_stats:
            return f"data: {self._with_usage([choice])}\n\n"
        return f"data: {self._head}{choice}{self._tail}"

    def whole(self, events: Sequence[tuple[int, AnswerEvent]]) -> str:
        for choice, event in events:
            if isinstance(event, Scores):
                self.add_scores(choice, event)
        # One choice at a time, as the encoder holds the interpreter until it is done.
        return self._with_usage(dumps(self.whole_choice(choice)) for choice in range(len(self.generation.answers)))

    def closing(self) -> str:
        usage = f"data: {self._with_usage([])}\n\n" if self.body.stream_options.include_usage else ""
        return usage + "data: [DONE]\n\n"

    def failure(self, error: ApiError) -> str:
        return f"data: {dumps(error.body())}\n\n"

    def _with_usage(self, choices: Iterable[str]) -> str:
        usage = self.generation.usage
        return (
            f'{self._head}{",".join(choices)}],"usage":{{"prompt_tokens":{usage.prompt},'
            f'"completion_tokens":{usage.generated},"total_tokens":{usage.prompt + usage.generated},'
            f'"prompt_tokens_details":{{"cached_tokens":{usage.cached}}},'
            f'"completion_tokens_details":{{"reasoning_tokens":{usage.reasoning}}}}}}}'
        )


@dataclass
class Block:
    """A stretch of an answer that is all of one kind."""

    kind: Literal["text", "reasoning", "call"]
    index: int
    call_id: str = ""
    name: str = ""  # of the tool
    pieces: list[str] = field(default_factory=list)
    logprobs: list[dict[str, Any]] = field(default_factory=list)
    status: Literal["in_progress", "completed", "incomplete"] = "in_progress"

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class BlocksReply(Reply[B]):
    """One answer as blocks that open, grow and close in turn: the Responses API and Anthropic's."""

    def __init__(self, body: B, served: Served, generation: Generation) -> None:
        super().__init__(body, served, generation)
        self.answer = generation.answers[0]
        self.blocks: list[Block] = []
        self._placer = self.placer(0)
        self._logprobs: list[dict[str, Any]] = []  # they go out with the next text

    @abstractmethod
    def opened(self, block: Block) -> str: ...

    @abstractmethod
    def grew(self, block: Block, text: str, logprobs: list[dict[str, Any]]) -> str: ...

    @abstractmethod
    def closed(self, block: Block) -> str: ...

    @abstractmethod
    def finished(self) -> dict[str, Any]:
        """The whole reply, once the last block has closed."""

    def whole(self, events: Sequence[tuple[int, AnswerEvent]]) -> str:
        for choice, event in events:
            self.frames(choice, event)
        if self.blocks[-1].kind == "call" and self.blocks[-1].status == "incomplete":
            self.blocks.pop()  # a client would run it, or fail to parse it
        return dumps(self.finished())

    def frames(self, choice: int, event: AnswerEvent) -> str:
        match event:
            case Text():
                logprobs, self._logprobs = self._logprobs, []
                return self._grow("text", event.text, logprobs)
            case Reasoning():
                return self._grow("reasoning", event.text, [])
            case CallStart():
                return self._open(Block("call", len(self.blocks), event.id, event.name))
            case Scores():
                self._logprobs += as_list(self.tokenizer, self._placer.release(event.generated))
                return ""
            case Finish():
                empty = "" if self.blocks else self._open(Block("text", 0))
                self.blocks[-1].logprobs += self._logprobs
                return empty + self._close(cut=event.reason == "length")
        return self._grow("call", event.text, [])

    def _open(self, block: Block) -> str:
        closed = self._close(cut=False) if self.blocks else ""
        self.blocks.append(block)
        return closed + self.opened(block)

    def _grow(self, kind: Literal["text", "reasoning", "call"], text: str, logprobs: list[dict[str, Any]]) -> str:
        is_open = self.blocks and self.blocks[-1].kind == kind
        opened = "" if is_open else self._open(Block(kind, len(self.blocks)))
        block = self.blocks[-1]
        block.pieces.append(text)
        block.logprobs += logprobs
        return opened + self.grew(block, text, logprobs)

    def _close(self, *, cut: bool) -> str:
        block = self.blocks[-1]
        whole_call = any(call.id == block.call_id for call in self.answer.tool_calls)
        block.status = "incomplete" if cut and not whole_call else "completed"
        return self.closed(block)


def named_event(kind: str, **fields: Any) -> str:
    return f"event: {kind}\ndata: {dumps({'type': kind} | fields)}\n\n"
