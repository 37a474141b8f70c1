"""OpenAI's `POST /v1/chat/completions`."""

import json
from typing import Annotated, Any, ClassVar, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

from papagan.engine.request import MAX_TOP_LOGPROBS
from papagan.errors import RequestError
from papagan.generation import AnswerEvent, ChatRequest, Finish, Generation, Scores
from papagan.logprobs import as_list
from papagan.text.messages import Message, ToolCall
from papagan.text.parser import CallStart, Reasoning, Text
from papagan_server import limits
from papagan_server.bodies import Fields, missing, refuse
from papagan_server.catalog import Served
from papagan_server.conversation import (
    Content,
    ConversationBody,
    OpenAiToolChoice,
    OpenAiTools,
    openai_tools,
    text_of,
)
from papagan_server.delivery import answer
from papagan_server.generation_fields import Format
from papagan_server.openapi import takes
from papagan_server.reply import ChoicesReply, dumps

router = APIRouter()


class Called(Fields):
    name: str
    arguments: str | dict[str, Any] = "{}"


class Call(Fields):
    id: str = ""
    function: Called

    def neutral(self) -> ToolCall:
        arguments = self.function.arguments
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        return ToolCall(self.function.name, text, self.id)


class ChatMessage(Fields):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Content | None = None
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: list[Call] = Field([], max_length=limits.PARTS, fail_fast=True)
    function_call: Called | None = None
    tool_call_id: str = ""

    def neutral(self, place: str) -> Message:
        if self.content is None and self.role not in ("assistant", "function"):
            raise missing(place)
        calls = [Call(function=self.function_call)] if self.function_call else self.tool_calls
        return Message(
            "tool" if self.role == "function" else self.role,
            text_of(self.content, place),
            reasoning=self.reasoning_content or self.reasoning,
            tool_calls=tuple(call.neutral() for call in calls),
            tool_call_id=self.tool_call_id,
        )


ChatMessages = Annotated[list[ChatMessage], Field(min_length=1, max_length=limits.MESSAGES, fail_fast=True)]


class ChatBody(ConversationBody):
    PARAMS: ClassVar = {"prompt": "messages"}

    messages: ChatMessages
    n: int = Field(1, ge=1, le=limits.CHOICES)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=MAX_TOP_LOGPROBS)
    response_format: Format = Format()
    reasoning_effort: str | None = Field(None, max_length=32)
    tools: OpenAiTools = Field([])
    tool_choice: OpenAiToolChoice | None = None
    parallel_tool_calls: bool = True
    functions: OpenAiTools = Field([], description="The older spelling of `tools`. The reply then has `function_call`.")
    function_call: OpenAiToolChoice | None = None
    modalities: list[str] = Field([], fail_fast=True)

    def schema_field(self) -> tuple[str, Format]:
        return "response_format", self.response_format

    def neutral(self) -> ChatRequest:
        if set(self.modalities) - {"text"}:
            raise refuse("modalities", "this model writes only text")
        if self.top_logprobs and not self.logprobs:
            raise RequestError("top_logprobs needs logprobs to be true.", "top_logprobs")
        if self.tools and self.functions:
            raise RequestError("Give either tools or functions.", "functions")
        return self.chat_request(
            [message.neutral(f"messages[{n}].content") for n, message in enumerate(self.messages)],
            self.reasoning_effort,
            n=self.n,
            logprobs=self.top_logprobs if self.logprobs else None,
            parallel_tool_calls=self.parallel_tool_calls and not self.functions,
            **openai_tools(self.tools or self.functions, self.tool_choice or self.function_call),
        )


class ChatReply(ChoicesReply[ChatBody]):
    ID_PREFIX = "chatcmpl-"
    OBJECTS = ("chat.completion", "chat.completion.chunk")

    def __init__(self, body: ChatBody, served: Served, generation: Generation) -> None:
        super().__init__(body, served, generation)
        self._placers = [self.placer(choice) for choice in range(body.n)] if body.logprobs else []
        self._scores: dict[int, list[dict[str, Any]]] = {}

    def add_scores(self, choice: int, event: Scores) -> None:
        placed = self._placers[choice].release(event.generated)
        self._scores.setdefault(choice, []).extend(as_list(self.tokenizer, placed))

    def whole_choice(self, choice: int) -> dict[str, Any]:
        answer = self.generation.answers[choice]
        message: dict[str, Any] = {"role": "assistant", "content": answer.text, "refusal": None}
        if answer.reasoning:
            message |= {"reasoning_content": answer.reasoning, "reasoning": answer.reasoning}
        if answer.tool_calls:
            calls = [_call(call.id, call.name, call.arguments) for call in answer.tool_calls]
            message |= self._calls(calls) | {"content": answer.text or None}
        logprobs = self._take_logprobs(choice) if self.body.logprobs else None
        return {"index": choice, "message": message, "logprobs": logprobs} | self.ending(choice)

    def ending(self, choice: int) -> dict[str, Any]:
        ending = super().ending(choice)
        if self.body.functions and ending["finish_reason"] == "tool_calls":
            ending["finish_reason"] = "function_call"
        return ending

    def opening(self) -> str:
        return "".join(self._delta(choice, '{"role":"assistant","content":""}') for choice in range(self.body.n))

    def frames(self, choice: int, event: AnswerEvent) -> str:
        match event:
            case Text():
                return self._delta(choice, f'{{"content":{dumps(event.text)}}}')
            case Reasoning():
                return self._delta(choice, dumps({"reasoning_content": event.text, "reasoning": event.text}))
            case Scores():
                self.add_scores(choice, event)
                return ""
            case Finish():
                scores = self._delta(choice, '{"content":""}') if self._scores.get(choice) else ""
                last = {"index": choice, "delta": {}, "logprobs": None} | self.ending(choice)
                return scores + self.chunk(dumps(last))
            case CallStart():
                call = _call(event.id, event.name, "")
            case _:
                call = {"function": {"arguments": event.text}}
        return self._delta(choice, dumps(self._calls([{"index": event.index} | call])))

    def _calls(self, calls: list[dict[str, Any]]) -> dict[str, Any]:
        return {"function_call": calls[0]["function"]} if self.body.functions else {"tool_calls": calls}

    def _delta(self, choice: int, delta: str) -> str:
        logprobs = dumps(self._take_logprobs(choice)) if self._scores.get(choice) else "null"
        return self.chunk(f'{{"index":{choice},"delta":{delta},"logprobs":{logprobs},"finish_reason":null}}')

    def _take_logprobs(self, choice: int) -> dict[str, Any]:
        return {"content": self._scores.pop(choice, []), "refusal": None}


def _call(id: str, name: str, arguments: str) -> dict[str, Any]:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


@router.post("/v1/chat/completions", openapi_extra=takes(ChatBody, streams=True))
async def create_chat_completion(request: Request) -> Response:
    """Answer a conversation."""
    return await answer(request, ChatBody, ChatReply)
