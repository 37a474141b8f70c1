"""A model's text, as it comes, parted into reasoning, answer and tool calls."""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from papagan.text.messages import ToolCall
from papagan.text.tools import CALL_ID, CALL_ID_PATTERN, ReplyFormat


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Reasoning:
    text: str


@dataclass(frozen=True)
class CallStart:
    index: int
    id: str
    name: str


@dataclass(frozen=True)
class CallArguments:
    index: int
    text: str


Delta = Text | Reasoning | CallStart | CallArguments


class ReplyParser:
    """The deltas add up to the same however the text is cut. White space around markers is dropped."""

    def __init__(self, reply: ReplyFormat) -> None:
        self.calls: list[ToolCall] = []  # those that are whole
        self.cut = False  # the text ended inside a call
        self._reply = reply
        self._held = ""
        self._deltas: list[Delta] = []
        self._drop_space = reply.reasoning_open
        # Each state reads what it can of the held text, and returns the next state or None to wait.
        # A bound method would make a cycle, which holds the request's schemas until a rare full collection.
        self._state: Callable[[ReplyParser], Callable | None] = (
            ReplyParser._reasoning if reply.reasoning_open else ReplyParser._opening
        )

    def push(self, text: str) -> list[Delta]:
        self._held += text
        while True:
            if self._drop_space:
                self._held = self._held.lstrip()
                self._drop_space = not self._held
            following = self._state(self) if self._held else None
            if following is None:
                deltas, self._deltas = self._deltas, []
                return deltas
            self._state = following

    def finish(self) -> list[Delta]:
        held, self._held = self._held, ""
        in_first_head = self._state == ReplyParser._call_head and not self.calls
        bare = self._reply.calls is not None and self._reply.calls.bare and not self._reply.call_required
        if self._state == ReplyParser._arguments or (in_first_head and not bare):
            self.cut = True
        elif held.strip() and self._state == ReplyParser._reasoning:
            return [Reasoning(held.rstrip())]
        elif held and self._state != ReplyParser._reasoning and not self.calls:
            return [Text(held)]
        return []

    def _take(self, size: int) -> str:
        taken, self._held = self._held[:size], self._held[size:]
        return taken

    def _opens_with(self, marker: str) -> bool | None:
        """None while it is too early to say."""
        text = self._held.lstrip()
        return True if text.startswith(marker) else None if marker.startswith(text) else False

    def _read_up_to(self, marker: str, kind: type[Text | Reasoning]) -> bool:
        """Pass on what surely comes before the marker. True once the held text opens with it."""
        end = self._held.find(marker)
        found = end >= 0
        if not found:
            begun = max(size for size in range(len(marker)) if self._held.endswith(marker[:size]))
            end = len(self._held) - begun
        text = self._take(len(self._held[:end].rstrip()))
        if text:
            self._deltas.append(kind(text))
        if found:
            self._held = self._held.lstrip()
        return found

    def _opening(self) -> Callable | None:
        reasoning = self._reply.reasoning
        opens = reasoning is not None and self._opens_with(reasoning.start)
        if reasoning is None or not opens:
            return None if opens is None else ReplyParser._answer_opening
        self._held, self._drop_space = self._held.lstrip().removeprefix(reasoning.start), True
        return ReplyParser._reasoning

    def _reasoning(self) -> Callable | None:
        assert self._reply.reasoning is not None
        if not self._read_up_to(self._reply.reasoning.end, Reasoning):
            return None
        self._held, self._drop_space = self._held.removeprefix(self._reply.reasoning.end), True
        return ReplyParser._answer_opening

    def _answer_opening(self) -> Callable | None:
        calls = self._reply.calls
        opens = calls is not None and calls.bare and self._opens_with(calls.trigger)
        return None if opens is None else ReplyParser._call_head if opens else ReplyParser._answer

    def _answer(self) -> Callable | None:
        calls = self._reply.calls
        if calls is None or calls.bare:
            self._deltas.append(Text(self._take(len(self._held))))
            return None
        return ReplyParser._call_head if self._read_up_to(calls.trigger, Text) else None

    def _call_head(self) -> Callable | None:
        calls = self._reply.calls
        assert calls is not None
        before = calls.between if self.calls else calls.start
        if before is None:
            return None
        names = "|".join(re.escape(tool.name) for tool in self._reply.tools)
        head = re.match(rf"\s*{_pattern(before.lstrip())}({names}){_pattern(calls.middle)}(?={{)", self._held)
        if head is None:
            return None
        self._take(head.end())
        self._call = CallStart(len(self.calls), f"call_{secrets.token_hex(12)}", head[1])
        self._object = _JsonObject()
        self._deltas.append(self._call)
        return ReplyParser._arguments

    def _arguments(self) -> Callable | None:
        self._deltas.append(CallArguments(self._call.index, self._take(self._object.read(self._held))))
        if self._object.depth:
            return None
        self.calls.append(ToolCall(self._call.name, self._object.text, self._call.id))
        return ReplyParser._call_head


class _JsonObject:
    """Finds where an object ends."""

    def __init__(self) -> None:
        self.text = ""
        self.depth = 0
        self._in_string = self._escaped = False

    def read(self, text: str) -> int:
        """How much of `text` belongs to the object."""
        for size, character in enumerate(text, 1):  # noqa: B007
            if self._escaped:
                self._escaped = False
            elif self._in_string:
                self._in_string, self._escaped = character != '"', character == "\\"
            else:
                self._in_string = character == '"'
                self.depth += (character == "{") - (character == "}")
            if not self.depth:
                break
        self.text += text[:size]
        return size


def _pattern(text: str) -> str:
    return CALL_ID_PATTERN.join(map(re.escape, text.split(CALL_ID)))
