"""A conversation, in no protocol's spelling and no model's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from papagan.errors import RequestError

ROLES = ("system", "developer", "user", "assistant", "tool")


@dataclass(frozen=True)
class Tool:
    """A function that the model may call."""

    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})  # JSON schema


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str  # JSON text
    id: str = ""


@dataclass(frozen=True)
class Message:
    role: str
    content: str
    reasoning: str = ""  # what an assistant thought before it answered
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""  # the call that a tool's message answers
    weight: float = 1.0  # of an answer in fine-tuning; 0 is read and not learnt

    def __post_init__(self) -> None:
        if self.role not in ROLES:
            raise RequestError(f"A message's role is one of {', '.join(ROLES)}, not {self.role!r}.", "messages")
        if not isinstance(self.content, str):
            raise RequestError(f"A message's content is text, not {type(self.content).__name__}.", "messages")
        if self.role == "developer":
            object.__setattr__(self, "role", "system")


def as_messages(messages: str | Iterable[Message | Mapping[str, Any]]) -> list[Message]:
    """A question alone, or messages as objects or as OpenAI's dicts."""
    if isinstance(messages, str):
        return [Message("user", messages)]
    return [m if isinstance(m, Message) else Message(m.get("role", ""), m.get("content") or "") for m in messages]
