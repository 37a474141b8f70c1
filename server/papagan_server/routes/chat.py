"""`POST /v1/chat/completions`."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from papagan.api import Model, Result
from papagan.engine.request import MAX_TOP_LOGPROBS
from papagan.errors import RequestError
from papagan_server import limits
from papagan_server.bodies import Format, GenerationBody, check_tool_choice, refuse
from papagan_server.logprobs import Placer, as_list
from papagan_server.messages import ChatMessages, chat_prompt, from_chat
from papagan_server.openapi import takes
from papagan_server.reply import ChoicesReply, answer, dumps
from papagan_server.service import Service

router = APIRouter()


class ChatBody(GenerationBody):
    messages: ChatMessages
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    n: int = Field(1, ge=1, le=limits.CHOICES)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=MAX_TOP_LOGPROBS)
    response_format: Format = Format()
    truncate_history: bool | None = Field(None, description="Drop the oldest turns if the chat is too long.")
    tool_choice: Any = None
    function_call: Any = None
    modalities: list[str] = Field([], fail_fast=True)
    audio: Any = None
    moderation: Any = None
    web_search_options: Any = None

    def check(self) -> None:
        check_tool_choice("tool_choice", self.tool_choice)
        check_tool_choice("function_call", self.function_call)
        if self.audio is not None or set(self.modalities) - {"text"}:
            raise refuse("modalities" if self.audio is None else "audio", "this model writes only text")
        if self.moderation is not None:
            raise refuse("moderation", "this server has no moderation model")
        if self.web_search_options is not None:
            raise refuse("web_search_options", "this model cannot search")
        if self.top_logprobs and not self.logprobs:
            raise RequestError("top_logprobs needs logprobs to be true.", "top_logprobs")


class ChatReply(ChoicesReply):
    prompt_param = "messages"

    def __init__(self, body: ChatBody, model: Model, service: Service) -> None:
        super().__init__("chatcmpl-", ("chat.completion", "chat.completion.chunk"), body, service)
        body.check()
        schema = body.response_format.as_json(self.schema_param)
        max_tokens = body.max_completion_tokens or body.max_tokens
        truncate = service.settings.truncate_history if body.truncate_history is None else body.truncate_history
        prompt, self.headers = chat_prompt(model, from_chat(body.messages), max_tokens, truncate=truncate)
        logprobs = body.top_logprobs if body.logprobs else None
        self.requests = body.requests(
            model, prompt, body.n, max_tokens=max_tokens, logprobs=logprobs, json_schema=schema
        )
        self._tokenizer = model.tokenizer
        self._placers = [Placer(model.tokenizer, continues=False) for _ in self.requests] if body.logprobs else []

    def choice(self, index: int, result: Result) -> dict[str, Any]:
        return {
            "index": index,
            "message": {"role": "assistant", "content": result.text, "refusal": None},
            "logprobs": self._logprobs(index, result) if self._placers else None,
            "finish_reason": result.finish,
        }

    def opening(self) -> str:
        return "".join(self._delta(n, '"role":"assistant","content":""') for n in range(len(self.requests)))

    def frames(self, index: int, gained: Result) -> str:
        frames = ""
        if self._placers and (logprobs := self._logprobs(index, gained))["content"]:
            frames = self._delta(index, f'"content":{dumps(gained.text)}', logprobs=dumps(logprobs))
        elif gained.text:
            frames = self._delta(index, f'"content":{dumps(gained.text)}')
        return frames + self._delta(index, "", finish=f'"{gained.finish}"') if gained.finish else frames

    def _delta(self, index: int, delta: str, logprobs: str = "null", finish: str = "null") -> str:
        return self.frame(f'{{"index":{index},"delta":{{{delta}}},"logprobs":{logprobs},"finish_reason":{finish}}}')

    def _logprobs(self, index: int, gained: Result) -> dict[str, Any]:
        return {"content": as_list(self._tokenizer, self._placers[index].release(gained)), "refusal": None}


@router.post("/v1/chat/completions", openapi_extra=takes(ChatBody, streams=True))
async def create_chat_completion(request: Request) -> Response:
    """Answer a conversation."""
    return await answer(request, ChatBody, ChatReply)
