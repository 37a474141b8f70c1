"""Anthropic's `POST /v1/messages` and `count_tokens`."""

import json
from typing import Annotated, Any, ClassVar, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BeforeValidator, Field

from papagan.generation import ChatRequest
from papagan.text.messages import Message, ToolCall
from papagan_server import limits
from papagan_server.bodies import Fields, missing
from papagan_server.conversation import (
    Content,
    ConversationBody,
    Function,
    Part,
    as_functions,
    as_parts,
    join_parts,
    part_text,
    text_of,
)
from papagan_server.delivery import answer, chat_prompt
from papagan_server.errors import ANTHROPIC_PATH, ApiError
from papagan_server.generation_fields import Format, Stops
from papagan_server.openapi import takes
from papagan_server.reply import Block, BlocksReply, dumps, named_event
from papagan_server.service import service_of

router = APIRouter()

_CHOICES = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_DELTAS = {
    "text": '"type":"text_delta","text"',
    "reasoning": '"type":"thinking_delta","thinking"',
    "call": '"type":"input_json_delta","partial_json"',
}


class ContentBlock(Part):
    thinking: str = ""
    id: str = ""
    name: str | None = None
    input: dict[str, Any] = Field({})
    tool_use_id: str = ""
    content: Content | None = None

    def neutral(self, role: str, place: str) -> Message:
        if self.type in ("thinking", "redacted_thinking"):
            return Message("assistant", "", reasoning=self.thinking)
        if self.type == "tool_use":
            if self.name is None:
                raise missing(f"{place}.name")
            call = ToolCall(self.name, json.dumps(self.input, ensure_ascii=False), self.id)
            return Message("assistant", "", tool_calls=(call,))
        if self.type == "tool_result":
            return Message("tool", text_of(self.content, f"{place}.content"), tool_call_id=self.tool_use_id)
        return Message(role, part_text(self, place))


_Blocks = Annotated[list[ContentBlock], Field(max_length=limits.PARTS, fail_fast=True)]


class AnthropicMessage(Fields):
    role: Literal["user", "assistant", "system"]
    content: Annotated[_Blocks, BeforeValidator(as_parts, json_schema_input_type=str | _Blocks)]


class AnthropicTool(Function):
    type: str = "custom"
    parameters: dict[str, Any] | None = Field(None, alias="input_schema")


class AnthropicToolChoice(Fields):
    type: Literal["auto", "none", "any", "tool"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool = False


class Thinking(Fields):
    type: str = "enabled"


class OutputConfig(Fields):
    format: Format = Format()
    effort: str | None = Field(default=None, max_length=32)


class Metadata(Fields):
    user_id: str = ""


class MessagesBody(ConversationBody):
    PARAMS: ClassVar = {"prompt": "messages"}

    messages: list[AnthropicMessage] = Field(min_length=1, max_length=limits.MESSAGES, fail_fast=True)
    system: Content | None = None
    stop_sequences: Stops = Field([])
    tools: list[AnthropicTool] = Field([], max_length=limits.TOOLS, fail_fast=True)
    tool_choice: AnthropicToolChoice = AnthropicToolChoice()
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: Format | None = Field(None, description="The older spelling of `output_config.format`.")
    metadata: Metadata = Metadata()

    def model_post_init(self, _: Any) -> None:
        if self.metadata.user_id:
            self.user = [self.user, self.metadata.user_id]
        self.stop = self.stop + self.stop_sequences
        last = self.messages[-1]
        if last.role == "assistant" and last.content and last.content[-1].type == "text":  # a begun answer
            self.continue_final_message = True
        if self.thinking is not None:
            self.enable_thinking = self.thinking.type != "disabled"

    def schema_field(self) -> tuple[str, Format]:
        return "output_config.format", self.output_format or self.output_config.format

    def neutral(self) -> ChatRequest:
        choice = self.tool_choice
        if choice.type == "tool" and choice.name is None:
            raise missing("tool_choice.name")
        messages = [Message("system", text_of(self.system, "system"))] if self.system else []
        for n, turn in enumerate(self.messages):
            blocks = enumerate(turn.content)
            messages += join_parts([block.neutral(turn.role, f"messages[{n}].content[{k}]") for k, block in blocks])
        if not messages:
            raise missing("messages[0].content")
        return self.chat_request(
            messages,
            self.output_config.effort,
            tools=as_functions([tool for tool in self.tools if tool.type == "custom"]),
            tool_choice=_CHOICES[choice.type],
            tool_name=choice.name if choice.type == "tool" else None,
            parallel_tool_calls=not choice.disable_parallel_tool_use,
        )


class MessagesReply(BlocksReply[MessagesBody]):
    ID_PREFIX = "msg_"

    def opening(self) -> str:
        return named_event("message_start", message=self._message() | {"stop_reason": None, "stop_sequence": None})

    def opened(self, block: Block) -> str:
        return named_event("content_block_start", index=block.index, content_block=_content(block))

    def grew(self, block: Block, text: str, logprobs: list[dict[str, Any]]) -> str:
        return (
            f'event: content_block_delta\ndata: {{"type":"content_block_delta","index":{block.index},'
            f'"delta":{{{_DELTAS[block.kind]}:{dumps(text)}}}}}\n\n'
        )

    def closed(self, block: Block) -> str:
        return named_event("content_block_stop", index=block.index)

    def finished(self) -> dict[str, Any]:
        return self._message() | self._stop()

    def closing(self) -> str:
        return named_event("message_delta", delta=self._stop(), usage=self._usage()) + named_event("message_stop")

    def failure(self, error: ApiError) -> str:
        return named_event("error", **error.body(ANTHROPIC_PATH))

    def _message(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": self.served.name,
            "content": [_content(block) for block in self.blocks],
            "usage": self._usage(),
        }

    def _stop(self) -> dict[str, Any]:
        if self.answer.finish_reason == "stop" and isinstance(self.answer.stop, str):
            return {"stop_reason": "stop_sequence", "stop_sequence": self.answer.stop}
        return {"stop_reason": _STOP_REASONS[self.answer.finish_reason or "stop"], "stop_sequence": None}

    def _usage(self) -> dict[str, int]:
        """Anthropic counts the tokens read from the cache apart from the other input."""
        usage = self.generation.usage
        return {
            "input_tokens": usage.prompt - usage.cached,
            "cache_read_input_tokens": usage.cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": usage.generated,
        }


def _content(block: Block) -> dict[str, Any]:
    if block.kind == "text":
        return {"type": "text", "text": block.text}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": json.loads(block.text or "{}")}


@router.post(ANTHROPIC_PATH, openapi_extra=takes(MessagesBody, streams=True))
async def create_message(request: Request) -> Response:
    """Answer a conversation in the shape of Anthropic's API."""
    return await answer(request, MessagesBody, MessagesReply)


@router.post(f"{ANTHROPIC_PATH}/count_tokens", openapi_extra=takes(MessagesBody))
async def count_tokens(request: Request) -> Response:
    """The length of the conversation as the model would get it."""
    prompt = await service_of(request).read(request, MessagesBody, "chat", chat_prompt)
    return JSONResponse({"input_tokens": len(prompt)})
