"""A conversation as clients send it, and as much of it as fits the context."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from papagan.api import Model
from papagan.errors import RequestError
from papagan.text.history import fit_history
from papagan.text.messages import Message
from papagan_server import limits
from papagan_server.bodies import Fields
from papagan_server.errors import quoted

DROPPED_HEADER = "X-Papagan-Dropped-Messages"
_TEXT_FIELDS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


class Part(Fields):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None


_Parts = Annotated[list[Part], Field(max_length=limits.PARTS, fail_fast=True)]


def _as_parts(content: Any) -> Any:
    if not isinstance(content, str | list):
        raise ValueError("Input should be a string or a list of parts")
    return [{"text": content}] if isinstance(content, str) else content


Content = Annotated[_Parts, BeforeValidator(_as_parts, json_schema_input_type=str | _Parts)]


def text_of(content: Sequence[Part], place: str) -> str:
    texts = []
    for n, part in enumerate(content):
        if part.type not in _TEXT_FIELDS:
            message = f"{place}[{n}] has the type {quoted(part.type)}, but this model reads only text."
            raise RequestError(message, f"{place}[{n}]", "unsupported_content")
        if (text := getattr(part, _TEXT_FIELDS[part.type])) is None:
            raise RequestError(f"{place}[{n}] has no {_TEXT_FIELDS[part.type]}.", f"{place}[{n}]")
        texts.append(text)
    return "\n".join(texts)


class ChatMessage(Fields):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Content | None = None


ChatMessages = Annotated[list[ChatMessage], Field(min_length=1, max_length=limits.MESSAGES, fail_fast=True)]


def from_chat(messages: Sequence[ChatMessage]) -> list[Message]:
    """A history begun with another model may hold tool calls. Their results are read as the user's text."""
    turns = []
    for n, message in enumerate(messages):
        place = f"messages[{n}].content"
        if message.content is not None:
            role = "user" if message.role in ("tool", "function") else message.role
            turns.append(Message(role, text_of(message.content, place)))
        elif message.role not in ("assistant", "function"):
            raise RequestError(f"The field {place} is required.", place, "missing_required_parameter")
    if not turns:
        raise RequestError("No message has any content.", "messages")
    return turns


def chat_prompt(
    model: Model, messages: Sequence[Message], max_tokens: int | None, *, truncate: bool
) -> tuple[list[int], dict[str, str]]:
    """The ids, and the reply's header if messages were dropped."""
    if not truncate:
        return model.chat_prompt(messages), {}
    kept, prompt = fit_history(messages, model.chat_prompt, model.info.context, max_tokens)
    dropped = len(messages) - len(kept)
    return prompt, {DROPPED_HEADER: str(dropped)} if dropped else {}
