"""A conversation, in no protocol's spelling and no model's."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from papagan.errors import RequestError

ROLES = ("system", "developer", "user", "assistant", "tool")
MOST_TOOLS = 512
_NAME = re.compile(r"[\w.:/-]{1,128}")
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")


@dataclass(frozen=True)
class Tool:
    """A function that the model may call."""

    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})  # JSON schema
    strict: bool = False  # refuse a schema that cannot be enforced whole

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise RequestError(f"A tool's name is 1 to 128 letters, digits or _.:/-, not {self.name!r:.150}.", "tools")
        if not isinstance(self.description, str):
            raise RequestError(f"The description of the tool {self.name} is not text.", "tools")
        if not isinstance(self.parameters, Mapping) or self.parameters.get("type", "object") != "object":
            raise RequestError(f"The parameters of the tool {self.name} are not the schema of an object.", "tools")


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str  # JSON text
    id: str = ""

    def __post_init__(self) -> None:
        if not all(isinstance(value, str) for value in (self.name, self.arguments, self.id)) or not self.name:
            raise RequestError("A tool call has a name, and its name, arguments and id are text.", "messages")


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
            raise RequestError(f"A message's role is one of {', '.join(ROLES)}, not {self.role!r:.50}.", "messages")
        for name in ("content", "reasoning", "tool_call_id"):
            value = getattr(self, name)
            if not isinstance(value, str):
                raise RequestError(f"A message's {name} is text, not {type(value).__name__}.", "messages")
        if not isinstance(self.weight, int | float) or not 0 <= self.weight < math.inf:
            raise RequestError(f"A message's weight is a number from 0 up, not {self.weight!r:.50}.", "messages")
        if self.tool_calls and self.role != "assistant":
            raise RequestError(f"Only an assistant calls tools, not a {self.role}.", "messages")
        if self.role == "developer":
            object.__setattr__(self, "role", "system")


def as_messages(messages: str | Iterable[Message | Mapping[str, Any]]) -> list[Message]:
    """A question alone, or messages as objects or as OpenAI's dicts."""
    if isinstance(messages, str):
        return [Message("user", messages)]
    return [each if isinstance(each, Message) else _message(_object(each, "messages")) for each in messages]


def as_tools(tools: Iterable[Tool | Mapping[str, Any]] | None) -> tuple[Tool, ...]:
    """Tools as objects or as OpenAI's dicts, with or without their `function` wrapper."""
    found = tuple(each if isinstance(each, Tool) else _tool(_function(each, "tools")) for each in tools or ())
    if len(found) > MOST_TOOLS:
        raise RequestError(f"A request offers {MOST_TOOLS} tools at most, not {len(found)}.", "tools")
    names = [tool.name for tool in found]
    for name in names:
        if names.count(name) > 1:
            raise RequestError(f"Two tools are named {name}.", "tools")
    return found


def _object(value: Any, param: str) -> dict[str, Any]:
    """Without its nulls, which tables and SDKs put in the place of absent fields."""
    if not isinstance(value, Mapping):
        raise RequestError(f"Expected an object in {param}, not {type(value).__name__}.", param)
    return {key: item for key, item in value.items() if item is not None}


def _function(value: Any, param: str) -> dict[str, Any]:
    outer = _object(value, param)
    if outer.get("type", "function") != "function":
        raise RequestError(f"Only functions can be called, not a {outer['type']!r:.50}.", param)
    return outer | _object(outer.get("function", {}), param)


def _message(fields: dict[str, Any]) -> Message:
    calls = fields.get("tool_calls", [fields["function_call"]] if "function_call" in fields else [])
    if not isinstance(calls, list | tuple):
        raise RequestError("A message's tool_calls is a list.", "messages")
    role = fields.get("role", "")
    return Message(
        "tool" if role == "function" else role,
        _text(fields.get("content", fields.get("refusal", ""))),
        next((fields[key] for key in _REASONING_KEYS if fields.get(key)), ""),
        tuple(call if isinstance(call, ToolCall) else _call(_function(call, "messages")) for call in calls),
        fields.get("tool_call_id", ""),
        fields.get("weight", 1.0),
    )


def _text(content: Any) -> Any:
    if not isinstance(content, list | tuple):
        return content
    texts = []
    for part in content:
        fields = {"text": part} if isinstance(part, str) else _object(part, "messages")
        text = fields.get("text", fields.get("refusal"))
        if not isinstance(text, str):
            raise RequestError(
                f"This model reads only text, not a part of type {fields.get('type')!r:.50}.", "messages"
            )
        texts.append(text)
    return "\n".join(texts)


def _call(fields: dict[str, Any]) -> ToolCall:
    arguments = fields.get("arguments", {})
    if isinstance(arguments, Mapping):
        arguments = json.dumps(dict(arguments), ensure_ascii=False, default=str)
    return ToolCall(fields.get("name", ""), arguments, fields.get("id", ""))


def _tool(fields: dict[str, Any]) -> Tool:
    given = {key: fields[key] for key in ("description", "parameters", "strict") if key in fields}
    return Tool(fields.get("name", ""), **given)
