"""The fields that the conversational APIs share: text parts, tools and the template's switches."""

from collections.abc import Container, Sequence
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from papagan.errors import RequestError
from papagan.generation import ChatRequest
from papagan.text.messages import Message, Tool, as_tools
from papagan_server import limits
from papagan_server.bodies import Fields, missing, refuse
from papagan_server.errors import quoted
from papagan_server.generation_fields import GenerationBody

DROPPED_HEADER = "X-Papagan-Dropped-Messages"
_TEXT_TYPES = ("text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal")


class Part(Fields):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None


def as_parts(content: Any) -> Any:
    if not isinstance(content, str | list):
        raise ValueError("Input should be a string or a list of parts")
    return [{"text": content}] if isinstance(content, str) else content


_Parts = Annotated[list[Part], Field(max_length=limits.PARTS, fail_fast=True)]
Content = Annotated[_Parts, BeforeValidator(as_parts, json_schema_input_type=str | _Parts)]


def part_text(part: Part, place: str) -> str:
    if part.type not in _TEXT_TYPES:
        message = f"{place} has the type {quoted(part.type)}, but this model reads only text."
        raise RequestError(message, place, "unsupported_content")
    text = part.refusal if part.type == "refusal" else part.text
    if text is None:
        raise RequestError(f"{place} has no text.", place)
    return text


def text_of(content: Sequence[Part] | None, place: str) -> str:
    return "\n".join(part_text(part, f"{place}[{n}]") for n, part in enumerate(content or ()))


def join_parts(messages: Sequence[Message], roles: Container[str] = ("system", "user", "assistant")) -> list[Message]:
    """Make one message of neighbours with the same role, for the APIs that send text, reasoning and calls apart."""
    joined: list[Message] = []
    for role, group in groupby(messages, lambda message: message.role):
        parts = list(group)
        if role not in roles:
            joined += parts
            continue
        content = "\n".join(part.content for part in parts if part.content)
        reasoning = "\n".join(part.reasoning for part in parts if part.reasoning)
        joined.append(Message(role, content, reasoning, tuple(call for part in parts for call in part.tool_calls)))
    return joined


class Function(Fields):
    name: str | None = None
    description: str = ""
    parameters: dict[str, Any] | None = None
    strict: bool = False

    def spelt(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Function.model_fields}


class OpenAiTool(Function):
    """Chat puts the function under `function`; the Responses API puts it beside `type`."""

    type: str = "function"
    function: Function | None = None

    def flat(self) -> Function:
        return self.function or self


OpenAiTools = Annotated[list[OpenAiTool], Field(max_length=limits.TOOLS, fail_fast=True)]


class AllowedTools(Fields):
    mode: Literal["auto", "required"] = "auto"
    tools: OpenAiTools = []  # noqa: RUF012


class ToolChoice(OpenAiTool, AllowedTools):
    allowed_tools: AllowedTools | None = None


def _as_tool_choice(choice: Any) -> Any:
    return {"type": choice} if isinstance(choice, str) else choice


OpenAiToolChoice = Annotated[
    ToolChoice,
    BeforeValidator(_as_tool_choice, json_schema_input_type=Literal["auto", "none", "required"] | ToolChoice),
]


def as_functions(functions: Sequence[Function]) -> tuple[Tool, ...]:
    return as_tools(function.spelt() for function in functions)


def openai_tools(tools: Sequence[OpenAiTool], choice: ToolChoice | None) -> dict[str, Any]:
    """The tool fields of `ChatRequest`. A hosted tool, such as web search, is one that this model never picks."""
    functions = [tool.flat() for tool in tools if tool.type == "function"]
    if choice is None or choice.type in ("auto", "none", "required"):
        return {"tools": as_functions(functions), "tool_choice": choice.type if choice else "auto"}
    if choice.type == "function":
        if choice.flat().name is None:
            raise missing("tool_choice.name")
        return {"tools": as_functions(functions), "tool_choice": "required", "tool_name": choice.flat().name}
    if choice.type == "allowed_tools":
        allowed = choice.allowed_tools or choice
        names = {tool.flat().name for tool in allowed.tools}
        return {"tools": as_functions([each for each in functions if each.name in names]), "tool_choice": allowed.mode}
    raise refuse("tool_choice", f"this model calls only functions, not {quoted(choice.type)}")


class ConversationBody(GenerationBody):
    chat_template_kwargs: dict[str, Any] = Field(default={}, max_length=64)
    enable_thinking: bool | None = Field(default=None, validation_alias=AliasChoices("enable_thinking", "think"))
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
    truncate_history: bool | None = Field(default=None, description="Drop the oldest turns if the chat is too long.")

    def chat_request(self, messages: Sequence[Message], effort: str | None = None, **own: Any) -> ChatRequest:
        """`effort` is how much to reason, in OpenAI's words; `own` are fields that this API spells its own way."""
        if self.token_cap() == 0:
            raise RequestError("An answer needs at least one token. For no cap, leave it out or send -1.", "max_tokens")
        switches: dict[str, Any] = (
            {} if effort is None else {"reasoning_effort": effort, "enable_thinking": effort != "none"}
        )
        if self.enable_thinking is not None:
            switches["enable_thinking"] = self.enable_thinking
        continues = self.continue_final_message
        return ChatRequest(
            messages=messages,
            template_kwargs=switches | self.chat_template_kwargs,
            add_generation_prompt=not continues if self.add_generation_prompt is None else self.add_generation_prompt,
            continue_final_message=continues,
            truncate_history=bool(self.truncate_history),
            **self.settings() | own,
        )
