"""`POST /v1/responses`, for text and without stored state."""

import itertools
import time
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BeforeValidator, Field

from papagan.api import Model, Result
from papagan.engine.request import MAX_TOP_LOGPROBS
from papagan.errors import RequestError
from papagan.text.messages import Message
from papagan_server import limits
from papagan_server.bodies import Fields, Format, GenerationBody, check_tool_choice, refuse
from papagan_server.errors import ApiError, quoted
from papagan_server.logprobs import Placer, as_list
from papagan_server.messages import Content, chat_prompt, text_of
from papagan_server.openapi import takes
from papagan_server.reply import Reply, answer, dumps
from papagan_server.service import Service

router = APIRouter()

_STATELESS = "this server stores nothing, so send the whole conversation as input, with store set to false"
_REFUSED = {
    "previous_response_id": _STATELESS,
    "conversation": _STATELESS,
    "prompt": "this server stores no prompt templates",
    "background": "this server stores nothing that could be fetched later",
    "context_management": "use truncation 'auto' to shorten a long conversation",
    "moderation": "this server has no moderation model",
}


class Item(Fields):
    type: str = "message"
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Content | None = None
    output: Content | None = None


_Items = Annotated[list[Item], Field(max_length=limits.MESSAGES, fail_fast=True)]


def _as_items(given: Any) -> Any:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


class TextOptions(Fields):
    format: Format = Format()


class ResponseBody(GenerationBody):
    input: Annotated[_Items, BeforeValidator(_as_items, json_schema_input_type=str | _Items)] = Field([])
    instructions: str | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    text: TextOptions = TextOptions()
    include: list[str] = Field([], fail_fast=True)
    top_logprobs: int = Field(0, ge=0, le=MAX_TOP_LOGPROBS)
    truncation: Literal["auto", "disabled"] | None = None
    metadata: dict[str, str] = Field({}, max_length=16, fail_fast=True)
    tool_choice: Any = None
    previous_response_id: Any = None
    conversation: Any = None
    prompt: Any = None
    background: Any = None
    context_management: Any = None
    moderation: Any = None

    def check(self) -> None:
        check_tool_choice("tool_choice", self.tool_choice)
        for name, reason in _REFUSED.items():
            if getattr(self, name):
                raise refuse(name, reason)

    def messages(self) -> list[Message]:
        messages = [Message("system", self.instructions)] if self.instructions else []
        for n, item in enumerate(self.input):
            place = f"input[{n}]"
            if item.type == "item_reference" or item.model_fields_set == {"id"}:  # its type is optional
                raise refuse(place, f"it refers to a stored item, but {_STATELESS}")
            if item.type == "message":
                if item.role is None or item.content is None:
                    raise RequestError(f"{place} needs a role and content.", place, "missing_required_parameter")
                messages.append(Message(item.role, text_of(item.content, f"{place}.content")))
            elif item.type == "function_call_output":  # as in chat, a tool's result is the user's text
                messages.append(Message("user", text_of(item.output or [], f"{place}.output")))
            elif item.type not in ("function_call", "reasoning"):
                raise refuse(place, f"this model reads only messages, not {quoted(item.type)}")
        if not messages:
            raise RequestError("The field input is required.", "input", "missing_required_parameter")
        return messages


class ResponseReply(Reply):
    prompt_param = "input"
    schema_param = "text.format"

    def __init__(self, body: ResponseBody, model: Model, service: Service) -> None:
        super().__init__("resp_", body, service)
        body.check()
        schema = body.text.format.as_json(self.schema_param)
        truncate = service.settings.truncate_history if body.truncation is None else body.truncation == "auto"
        prompt, self.headers = chat_prompt(model, body.messages(), body.max_output_tokens, truncate=truncate)
        scored = body.top_logprobs > 0 or "message.output_text.logprobs" in body.include
        logprobs = body.top_logprobs if scored else None
        self.requests = body.requests(
            model, prompt, max_tokens=body.max_output_tokens, logprobs=logprobs, json_schema=schema
        )
        self._body, self._truncate, self._tokenizer = body, truncate, model.tokenizer
        self._placer = Placer(model.tokenizer, continues=False) if scored else None
        self._item_id = self.id.replace("resp_", "msg_")
        self._place = {"item_id": self._item_id, "output_index": 0, "content_index": 0}
        self._delta = "event: response.output_text.delta\ndata: " + dumps(
            {"type": "response.output_text.delta"} | self._place
        ).removesuffix("}")
        self._numbers = itertools.count()
        self._texts: list[str] = []
        self._logprobs: list[dict[str, Any]] = []
        self._status = "in_progress"

    def whole(self, results: Sequence[Result]) -> str:
        self._add(results[0])
        return dumps(self._response([self._item([self._part()])]))

    def opening(self) -> str:
        response = self._response([])
        return (
            self._event("response.created", response=response)
            + self._event("response.in_progress", response=response)
            + self._event("response.output_item.added", output_index=0, item=self._item([]))
            + self._event("response.content_part.added", **self._place, part=self._part())
        )

    def frames(self, index: int, gained: Result) -> str:
        logprobs = self._add(gained)
        if not gained.text and not logprobs:
            return ""
        return (
            f'{self._delta},"sequence_number":{next(self._numbers)},'
            f'"delta":{dumps(gained.text)},"logprobs":{dumps(logprobs) if logprobs else "[]"}}}\n\n'
        )

    def closing(self) -> str:
        part = self._part()
        item = self._item([part])
        return (
            self._event("response.output_text.done", **self._place, text=part["text"], logprobs=self._logprobs)
            + self._event("response.content_part.done", **self._place, part=part)
            + self._event("response.output_item.done", output_index=0, item=item)
            + self._event(f"response.{self._status}", response=self._response([item]))
        )

    def failure(self, error: ApiError) -> str:
        cause = {"code": "invalid_prompt" if error.param else "server_error", "message": error.detail}
        failed = self._response([]) | {"status": "failed", "error": cause}
        # The specification's error event is flat, but the openai SDK raises only on a top-level `error`.
        return self._event("error", **cause, param=error.param, **error.body()) + self._event(
            "response.failed", response=failed
        )

    def _add(self, gained: Result) -> list[dict[str, Any]]:
        """Returns the logprobs that go with the new text."""
        self._texts.append(gained.text)
        if gained.finish:
            self._status = "completed" if gained.finish == "stop" else "incomplete"
        logprobs = as_list(self._tokenizer, self._placer.release(gained)) if self._placer else []
        self._logprobs += logprobs
        return logprobs

    def _event(self, kind: str, **fields: Any) -> str:
        return f"event: {kind}\ndata: {dumps({'type': kind, 'sequence_number': next(self._numbers)} | fields)}\n\n"

    def _part(self) -> dict[str, Any]:
        return {"type": "output_text", "text": "".join(self._texts), "annotations": [], "logprobs": self._logprobs}

    def _item(self, content: list[dict[str, Any]]) -> dict[str, Any]:
        return {"id": self._item_id, "type": "message", "role": "assistant", "status": self._status, "content": content}

    def _response(self, output: list[dict[str, Any]]) -> dict[str, Any]:
        body, sampling, format = self._body, self.requests[0].sampling, self._body.text.format
        schema = {"name": format.name, "schema": (format.json_schema or format).schema_, "strict": True}
        response = {
            "id": self.id,
            "object": "response",
            "created_at": self.created,
            "completed_at": int(time.time()) if self._status == "completed" else None,
            "status": self._status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if self._status == "incomplete" else None,
            "model": self.model_name,
            "output": output,
            "instructions": body.instructions,
            "max_output_tokens": body.max_output_tokens,
            "metadata": body.metadata,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_logprobs": body.top_logprobs,
            "text": {"format": {"type": format.type} | (schema if format.type == "json_schema" else {})},
            "truncation": "auto" if self._truncate else "disabled",
            "store": False,
            "previous_response_id": None,
            "tools": [],
            "tool_choice": "none" if body.tool_choice == "none" else "auto",
            "parallel_tool_calls": False,
        }
        if output:
            usage = self.usage
            response["usage"] = {
                "input_tokens": usage.prompt,
                "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
                "output_tokens": usage.generated,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.prompt + usage.generated,
            }
        return response


@router.post("/v1/responses", openapi_extra=takes(ResponseBody, streams=True))
async def create_response(request: Request) -> Response:
    """Answer a conversation in the shape of the Responses API. Nothing is stored."""
    return await answer(request, ResponseBody, ResponseReply)
