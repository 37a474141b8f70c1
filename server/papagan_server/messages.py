"""A conversation as clients send it, and as much of it as fits the context."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from papagan.api import Model
from papagan.chat import Message
from papagan.errors import RequestError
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


def fit_history(model: Model, messages: Sequence[Message], max_tokens: int | None) -> tuple[list[int], int]:
    """The prompt without as few of its oldest turns as leave room to answer, and how many messages went.

    System text and the last turn always stay, even if they do not fit.
    """
    context = model.info.context
    budget = context - (context // 4 if max_tokens is None else min(max_tokens, context // 2))
    spoken = [n for n, message in enumerate(messages) if message.role != "system"]
    questions = [
        n for before, n in pairwise(spoken) if (messages[before].role, messages[n].role) == ("assistant", "user")
    ]
    starts = [*reversed(questions), 0]  # of the turns, newest first

    def kept(older: int) -> list[Message]:
        return [message for n, message in enumerate(messages) if n >= starts[older] or message.role == "system"]

    @cache
    def prompt(older: int) -> list[int]:
        return model.chat_prompt(kept(older))

    def too_long(older: int) -> bool:
        return len(prompt(older)) > budget

    everything = len(starts) - 1
    # A token has a few characters, so a short history very likely fits and is encoded only once.
    if sum(len(message.content) for message in messages) < 4 * context and not too_long(everything):
        return prompt(everything), 0
    # Doubling from the newest turn keeps the work near the context's size, however long the history is.
    bound = 1
    while bound < len(starts) and not too_long(bound):
        bound *= 2
    older = max(0, bisect_left(range(len(starts)), True, bound // 2, min(bound, len(starts)), key=too_long) - 1)
    return prompt(older), len(messages) - len(kept(older))


def chat_prompt(
    model: Model, messages: Sequence[Message], max_tokens: int | None, *, truncate: bool
) -> tuple[list[int], dict[str, str]]:
    """The ids, and the reply's header if messages were dropped."""
    prompt, dropped = fit_history(model, messages, max_tokens) if truncate else (model.chat_prompt(messages), 0)
    return prompt, {DROPPED_HEADER: str(dropped)} if dropped else {}
