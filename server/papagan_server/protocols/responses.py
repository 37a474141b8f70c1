"""OpenAI's `/v1/responses`."""

import itertools
import time
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BeforeValidator, Field

from papagan.api import Model
from papagan.engine.request import MAX_TOP_LOGPROBS
from papagan.errors import RequestError
from papagan.generation import ChatRequest, Generation
from papagan.text.messages import Message, ToolCall
from papagan_server import limits
from papagan_server.bodies import Fields, missing, refuse
from papagan_server.catalog import Served
from papagan_server.conversation import (
    Content,
    ConversationBody,
    OpenAiToolChoice,
    OpenAiTools,
    join_parts,
    openai_tools,
    text_of,
)
from papagan_server.delivery import answer
from papagan_server.errors import ApiError, quoted
from papagan_server.generation_fields import Format
from papagan_server.openapi import takes
from papagan_server.reply import Block, BlocksReply, dumps, named_event
from papagan_server.service import caller_of
from papagan_server.store import Store

router = APIRouter()

_FORGOTTEN = "is not stored. The server keeps only a key's recent responses, and none after a restart"
_ITEM_PREFIXES = {"text": "msg_", "reasoning": "rs_", "call": "fc_"}
_DELTAS = {"text": "output_text", "reasoning": "reasoning_text", "call": "function_call_arguments"}


class Item(Fields):
    type: str = "message"
    id: str = ""
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Content | None = None
    summary: Content | None = None
    call_id: str = ""
    name: str | None = None
    arguments: str = "{}"
    output: Content | None = None

    def neutral(self, place: str) -> Message:
        if self.type == "message":
            if self.role is None or self.content is None:
                raise RequestError(f"{place} needs a role and content.", place, "missing_required_parameter")
            return Message(self.role, text_of(self.content, f"{place}.content"))
        if self.type == "reasoning":
            return Message("assistant", "", reasoning=text_of(self.content or self.summary, f"{place}.content"))
        if self.type == "function_call":
            if self.name is None:
                raise missing(f"{place}.name")
            return Message("assistant", "", tool_calls=(ToolCall(self.name, self.arguments, self.call_id),))
        if self.type == "function_call_output":
            return Message("tool", text_of(self.output, f"{place}.output"), tool_call_id=self.call_id)
        raise refuse(place, f"this model reads only messages and function calls, not {quoted(self.type)}")


_Items = Annotated[list[Item], Field(max_length=limits.MESSAGES, fail_fast=True)]


def _as_items(given: Any) -> Any:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


class TextOptions(Fields):
    format: Format = Format()


class ReasoningOptions(Fields):
    effort: str | None = Field(default=None, max_length=32)


class ResponseBody(ConversationBody):
    PARAMS: ClassVar = {"prompt": "input", "messages": "input", "max_tokens": "max_output_tokens"}

    input: Annotated[_Items, BeforeValidator(_as_items, json_schema_input_type=str | _Items)] = Field([])
    instructions: str | None = None
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    include: list[str] = Field([], fail_fast=True)
    top_logprobs: int = Field(0, ge=0, le=MAX_TOP_LOGPROBS)
    truncation: Literal["auto", "disabled"] | None = None
    metadata: dict[str, str] = Field({}, max_length=16, fail_fast=True)
    tools: OpenAiTools = Field([])
    tool_choice: OpenAiToolChoice | None = None
    parallel_tool_calls: bool = True
    store: bool = True
    previous_response_id: str | None = None
    prompt: Any = None
    _earlier: list[Item]  # the conversation that `previous_response_id` names
    _conversation: list[dict[str, Any]]  # that and the input, to be stored
    _store: Store

    def model_post_init(self, _: Any) -> None:
        if self.prompt:
            raise refuse("prompt", "this server stores no prompt templates")
        if self.truncation is not None:
            self.truncate_history = self.truncation == "auto"

    def schema_field(self) -> tuple[str, Format]:
        return "text.format", self.text.format

    def resolve(self, model: Model, store: Store) -> None:
        self._store, self._earlier = store, []
        if self.previous_response_id:
            earlier = store.get("conversation", self.previous_response_id)
            if earlier is None:
                message = f"The response {quoted(self.previous_response_id)} {_FORGOTTEN}."
                raise RequestError(message, "previous_response_id", "previous_response_not_found")
            self._earlier = [Item.model_validate(item) for item in earlier]
        size = 0
        for n, item in enumerate(self.input):
            if item.type == "item_reference" or item.model_fields_set == {"id"}:  # its type is optional
                stored = store.get("item", item.id)
                if stored is None:
                    raise RequestError(f"The item {quoted(item.id)} {_FORGOTTEN}.", f"input[{n}]", "item_not_found")
                self.input[n] = Item.model_validate(stored)
                size += len(dumps(stored))
            if size > limits.BODY_BYTES:
                raise RequestError(f"The items referred to hold over {limits.BODY_BYTES:,} bytes.", "input")
        if self.store:  # here, off the event loop
            self._conversation = [item.model_dump(exclude_defaults=True) for item in (*self._earlier, *self.input)]

    def remember(self, response: dict[str, Any]) -> None:
        """Keep the response, its items and the conversation so far."""
        output = [Item.model_validate(item).model_dump(exclude_defaults=True) for item in response["output"]]
        self._store.put("conversation", response["id"], self._conversation + output)
        self._store.put("response", response["id"], response)
        for item in output:
            self._store.put("item", item["id"], item)

    def neutral(self) -> ChatRequest:
        messages = [Message("system", self.instructions)] if self.instructions else []
        messages += [item.neutral("previous_response_id") for item in self._earlier]
        messages += [item.neutral(f"input[{n}]") for n, item in enumerate(self.input)]
        if not messages:
            raise missing("input")
        scored = self.top_logprobs > 0 or "message.output_text.logprobs" in self.include
        return self.chat_request(
            join_parts(messages, roles=("assistant",)),
            self.reasoning.effort,
            logprobs=self.top_logprobs if scored else None,
            parallel_tool_calls=self.parallel_tool_calls,
            **openai_tools(self.tools, self.tool_choice),
        )


class ResponseReply(BlocksReply[ResponseBody]):
    ID_PREFIX = "resp_"

    def __init__(self, body: ResponseBody, served: Served, generation: Generation) -> None:
        super().__init__(body, served, generation)
        self._numbers = itertools.count()
        self._delta_head = ""  # of the open block's delta events

    def opening(self) -> str:
        response = self._response("in_progress", [])
        return self._event("created", response=response) + self._event("in_progress", response=response)

    def opened(self, block: Block) -> str:
        delta = named_event(f"response.{_DELTAS[block.kind]}.delta", **self._place(block))
        self._delta_head = delta.removesuffix("}\n\n")
        added = self._event("output_item.added", output_index=block.index, item=self._item(block))
        if block.kind == "call":
            return added
        return added + self._event("content_part.added", **self._place(block), part=_part(block))

    def grew(self, block: Block, text: str, logprobs: list[dict[str, Any]]) -> str:
        scores = f',"logprobs":{dumps(logprobs) if logprobs else "[]"}' if block.kind == "text" else ""
        return f'{self._delta_head},"sequence_number":{next(self._numbers)},"delta":{dumps(text)}{scores}}}\n\n'

    def closed(self, block: Block) -> str:
        place, done = self._place(block), f"{_DELTAS[block.kind]}.done"
        if block.kind == "call":
            frames = self._event(done, **place, name=block.name, arguments=block.text)
        else:
            scores = {"logprobs": block.logprobs} if block.kind == "text" else {}
            frames = self._event(done, **place, text=block.text, **scores)
            frames += self._event("content_part.done", **place, part=_part(block))
        return frames + self._event("output_item.done", output_index=block.index, item=self._item(block))

    def finished(self) -> dict[str, Any]:
        usage = self.generation.usage
        response = self._response("incomplete" if self.answer.finish_reason == "length" else "completed", self.blocks)
        response["usage"] = {
            "input_tokens": usage.prompt,
            "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
            "output_tokens": usage.generated,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.prompt + usage.generated,
        }
        if self.answer.probabilities is not None:
            response["probabilities"] = self.answer.probabilities
        if self.body.store:
            self.body.remember(response)
        return response

    def closing(self) -> str:
        response = self.finished()
        return self._event(response["status"], response=response)

    def failure(self, error: ApiError) -> str:
        cause = {"code": "invalid_prompt" if error.param else "server_error", "message": error.detail}
        # The specification's error event is flat, but the openai SDK raises only on a top-level `error`.
        flat = named_event("error", sequence_number=next(self._numbers), **cause, param=error.param, **error.body())
        return flat + self._event("failed", response=self._response("failed", []) | {"error": cause})

    def _event(self, kind: str, **fields: Any) -> str:
        return named_event(f"response.{kind}", sequence_number=next(self._numbers), **fields)

    def _item_id(self, block: Block) -> str:
        return f"{_ITEM_PREFIXES[block.kind]}{self.id.removeprefix(self.ID_PREFIX)}{block.index:02}"

    def _place(self, block: Block) -> dict[str, Any]:
        place = {"item_id": self._item_id(block), "output_index": block.index}
        return place if block.kind == "call" else place | {"content_index": 0}

    def _item(self, block: Block) -> dict[str, Any]:
        item: dict[str, Any] = {"id": self._item_id(block), "status": block.status}
        content = [] if block.status == "in_progress" else [_part(block)]
        if block.kind == "text":
            return item | {"type": "message", "role": "assistant", "content": content}
        if block.kind == "reasoning":
            return item | {"type": "reasoning", "summary": [], "content": content}
        return item | {"type": "function_call", "call_id": block.call_id, "name": block.name, "arguments": block.text}

    def _response(self, status: str, blocks: Sequence[Block]) -> dict[str, Any]:
        body, sampling, format = self.body, self.generation.requests[0].sampling, self.body.text.format
        schema = {"name": format.name, "schema": (format.json_schema or format).schema_, "strict": True}
        functions = [tool.flat() for tool in body.tools if tool.type == "function"]
        choice = body.tool_choice.model_dump(exclude_unset=True) if body.tool_choice else {"type": "auto"}
        return {
            "id": self.id,
            "object": "response",
            "created_at": self.created,
            "completed_at": int(time.time()) if status == "completed" else None,
            "status": status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
            "model": self.served.name,
            "output": [self._item(block) for block in blocks],
            "instructions": body.instructions,
            "max_output_tokens": body.max_output_tokens,
            "metadata": body.metadata,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_logprobs": body.top_logprobs,
            "text": {"format": {"type": format.type} | (schema if format.type == "json_schema" else {})},
            "truncation": "auto" if body.truncate_history else "disabled",
            "store": body.store,
            "previous_response_id": body.previous_response_id,
            "tools": [{"type": "function"} | function.spelt() for function in functions],
            "tool_choice": choice["type"] if choice.get("type") in ("auto", "none", "required") else choice,
            "parallel_tool_calls": body.parallel_tool_calls,
        }


def _part(block: Block) -> dict[str, Any]:
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": block.logprobs}


@router.post("/v1/responses", openapi_extra=takes(ResponseBody, streams=True))
async def create_response(request: Request) -> Response:
    """Answer a conversation in the shape of the Responses API."""
    return await answer(request, ResponseBody, ResponseReply)


def _stored(store: Store, id: str) -> dict[str, Any]:
    response = store.get("response", id)
    if response is None:
        raise ApiError(404, f"The response {quoted(id)} {_FORGOTTEN}.")
    return response


@router.get("/v1/responses/{id}")
def retrieve_response(request: Request, id: str) -> Response:
    """A recent response of this key."""
    return Response(dumps(_stored(caller_of(request).store, id)), media_type="application/json")


@router.delete("/v1/responses/{id}")
def delete_response(request: Request, id: str) -> Response:
    """Forget a response and its items."""
    store = caller_of(request).store
    for item in _stored(store, id)["output"]:
        store.delete("item", item["id"])
    store.delete("conversation", id)
    store.delete("response", id)
    return Response(dumps({"id": id, "object": "response", "deleted": True}), media_type="application/json")
