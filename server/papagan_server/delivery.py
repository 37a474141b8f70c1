"""How every generating API answers: admit the request, then send its reply whole or as a stream."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from fastapi import Request as HttpRequest
from fastapi import Response
from starlette.types import Receive, Scope, Send

from papagan.engine.request import Request, Result
from papagan.errors import RequestError
from papagan.generation import AnswerEvent, ChatRequest, GenerationRequest
from papagan_server import limits
from papagan_server.catalog import Served
from papagan_server.conversation import DROPPED_HEADER, ConversationBody
from papagan_server.dispatch import Inbox
from papagan_server.errors import CLIENT_LEFT, ApiError
from papagan_server.generation_fields import GenerationBody
from papagan_server.keys import Caller
from papagan_server.length import check_length
from papagan_server.reply import Reply
from papagan_server.service import Service, caller_of, service_of

log = logging.getLogger(__name__)

B = TypeVar("B", bound=GenerationBody)

_STREAM_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
_SCORES_ON_THE_LOOP = 64


async def answer(request: HttpRequest, kind: type[B], reply_kind: type[Reply[B]]) -> Response:
    """Whatever can be refused is refused here, before a stream's 200 is sent."""
    service, caller = service_of(request), caller_of(request)
    inbox = Inbox(service.dispatcher, service.metrics, caller)

    def read(body: B, served: Served) -> Reply[B] | Callable[[], Reply[B]]:
        with _blaming_own_fields(body):
            neutral = _neutral_request(body, served, service, caller)
            check_length(neutral, served.model)

        def admit() -> Reply[B]:
            with _blaming_own_fields(body):
                reply = reply_kind(body, served, served.model.prepare(neutral))
                _submit(reply, inbox, caller, shares_opening=caller is not service.keys.demo)
            return reply

        needs_grammar = neutral.constraint is not None or (isinstance(neutral, ChatRequest) and neutral.tools)
        return admit if needs_grammar else admit()

    reply = await service.read(request, kind, "chat" if issubclass(kind, ConversationBody) else "text", read)
    if not isinstance(reply, Reply):  # checking a grammar can be slow, and plain requests must not wait for that
        with service.grammars.place(caller):
            reply = await service.grammars.run(caller, reply)
    return _Delivery(reply, inbox)


def _neutral_request(body: GenerationBody, served: Served, service: Service, caller: Caller) -> GenerationRequest:
    body.resolve(served.model, caller.store)
    if isinstance(body, ConversationBody) and body.truncate_history is None:
        body.truncate_history = service.settings.truncate_history
    return replace(body.neutral(), owner=caller.id, adapter=served.adapter)


def chat_prompt(body: ConversationBody, served: Served) -> list[int]:
    """The ids that the model would get, for the routes that only count them."""
    with _blaming_own_fields(body):
        neutral = body.neutral()
        check_length(neutral, served.model)
        return served.model.prompt(neutral)


@contextmanager
def _blaming_own_fields(body: GenerationBody) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        error.param = body.own_name(error.param)
        raise


def _submit(reply: Reply, inbox: Inbox, caller: Caller, *, shares_opening: bool) -> None:
    """The demo's visitors write their own system text, so they share not even that."""
    model, requests = reply.served.model, reply.generation.requests
    if not shares_opening:
        requests = [replace(request, shared_prefix=0) for request in requests]
    _check_logprobs(requests, model.info.context)
    prompt_tokens = reply.generation.usage.prompt
    caller.admit(prompt_tokens)
    try:
        inbox.submit(model.engine, requests, streams=reply.body.stream)
    except Exception:
        caller.spend(-prompt_tokens)
        raise


def _check_logprobs(requests: Sequence[Request], context: int) -> None:
    total = 0
    for request in requests:
        if request.logprobs is not None:
            room = max(0, context - len(request.prompt))
            scored = room if request.max_tokens is None else min(room, request.max_tokens)
            if request.score_from:
                scored += len(request.prompt) - request.score_from
            total += scored * (request.logprobs + 1)
    if total > limits.LOGPROBS:
        raise RequestError(
            f"The reply could hold {total:,} log-probabilities, and the limit is {limits.LOGPROBS:,}. "
            "Ask for fewer answers, tokens or alternatives.",
            "logprobs",
        )


async def client_leaves(receive: Receive) -> ApiError:
    """Wait until it does."""
    while (await receive())["type"] != "http.disconnect":
        pass
    return ApiError(CLIENT_LEFT, "The client left.")


class _Delivery(Response):
    """Sends a reply while it watches for the client to leave, which cancels the work."""

    def __init__(self, reply: Reply, inbox: Inbox) -> None:
        super().__init__()
        self._reply, self._inbox = reply, inbox
        dropped = reply.generation.dropped_messages
        self._own_headers = {DROPPED_HEADER: str(dropped)} if dropped else {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watcher = asyncio.create_task(self._watch(receive))
        try:
            with self._inbox:
                await (self._stream(send) if self._reply.body.stream else self._whole(scope, receive, send))
        finally:
            watcher.cancel()
        state, error = scope["state"], self._inbox.error
        state |= {"usage": self._reply.generation.usage, "model": self._reply.served.name}
        if error:
            state["status"] = error.status_code  # a stream has already said 200
            if error.status_code == 500:
                log.error("Request %s failed: %s", state["request_id"], error.detail)

    async def _watch(self, receive: Receive) -> None:
        self._inbox.fail(await client_leaves(receive))

    async def _whole(self, scope: Scope, receive: Receive, send: Send) -> None:
        taken = await self._inbox.take()
        error, events = self._error(), self._events(taken)
        if error:
            return await error.response(scope["path"])(scope, receive, send)
        text = await asyncio.to_thread(self._reply.whole, events) if _many_scores(taken) else self._reply.whole(events)
        await Response(text, headers=self._own_headers, media_type="application/json")(scope, receive, send)

    async def _stream(self, send: Send) -> None:
        reply, inbox = self._reply, self._inbox
        headers = _STREAM_HEADERS | self._own_headers
        raw_headers = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": raw_headers})
        scored = reply.generation.requests[0].logprobs is not None
        text, done = reply.opening(), False
        while not done:
            if text:
                await send({"type": "http.response.body", "body": text.encode(), "more_body": True})
            taken = await inbox.take()
            error, done = self._error(), not inbox.unfinished
            if scored and _many_scores(taken):
                text = await asyncio.to_thread(self._frames, taken)
            else:
                text = self._frames(taken)
            if error:
                text, done = text + reply.failure(error), True
            elif done:
                text += reply.closing()
        await send({"type": "http.response.body", "body": text.encode()})

    def _error(self) -> ApiError | None:
        error = self._inbox.error
        if error:
            error.param = self._reply.body.own_name(error.param)
        return error

    def _events(self, taken: list[tuple[int, Result]]) -> list[tuple[int, AnswerEvent]]:
        return [event for index, gained in taken for event in self._reply.generation.read(index, gained)]

    def _frames(self, taken: list[tuple[int, Result]]) -> str:
        return "".join([self._reply.frames(choice, event) for choice, event in self._events(taken)])


def _many_scores(taken: list[tuple[int, Result]]) -> bool:
    return sum(len(result.scores) + len(result.prompt_scores) for _, result in taken) > _SCORES_ON_THE_LOOP
