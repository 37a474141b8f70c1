"""How every generating API answers: admit the request, then send its reply whole or as a stream."""

import asyncio
import json
import logging
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from fastapi import Request as HttpRequest
from fastapi import Response
from starlette.types import Receive, Scope, Send

from papagan.api import Model, Result
from papagan.engine.request import Request
from papagan.errors import RequestError
from papagan_server import limits
from papagan_server.bodies import GenerationBody
from papagan_server.errors import CLIENT_LEFT, ApiError
from papagan_server.generation import Generation, Usage
from papagan_server.service import Service, service_of

log = logging.getLogger(__name__)

B = TypeVar("B", bound=GenerationBody)

# ASCII only: some clients split a line at a raw U+2028.
dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
_SCORES_ON_THE_LOOP = 64


class Reply(ABC):
    """One API's wording of one request's answers. A subclass's constructor turns the body into `requests`."""

    requests: list[Request]
    usage: Usage  # so far; it is set when the requests are admitted
    prompt_param = "prompt"  # this API's names for the fields that the engine's errors name
    schema_param = "response_format"

    def __init__(self, id_prefix: str, body: GenerationBody, service: Service) -> None:
        self.id = id_prefix + secrets.token_hex(16)
        self.created = int(time.time())
        self.model_name = body.model if body.model in service.names else service.names[0]
        self.stream = body.stream
        self.headers: dict[str, str] = {}

    def own_name(self, param: str | None) -> str | None:
        return {"prompt": self.prompt_param, "constraint": self.schema_param}.get(param or "", param)

    @abstractmethod
    def whole(self, results: Sequence[Result]) -> str: ...

    @abstractmethod
    def opening(self) -> str: ...

    @abstractmethod
    def frames(self, index: int, gained: Result) -> str:
        """What to stream now that answer `index` has gained this. It runs for every token."""

    @abstractmethod
    def closing(self) -> str: ...

    @abstractmethod
    def failure(self, error: ApiError) -> str: ...


class ChoicesReply(Reply):
    """The frame that chat and text completions share: a list of choices, and usage."""

    def __init__(self, id_prefix: str, kinds: tuple[str, str], body: GenerationBody, service: Service) -> None:
        """`kinds` are the `object` of a whole reply and of a chunk."""
        super().__init__(id_prefix, body, service)
        self._include_usage = body.stream_options.include_usage
        self._running_usage = body.stream_options.continuous_usage_stats
        head = dumps({"id": self.id, "object": kinds[body.stream], "created": self.created, "model": self.model_name})
        self._head = head[:-1] + ',"choices":['
        self._tail = '],"usage":null}\n\n' if self._include_usage else "]}\n\n"

    @abstractmethod
    def choice(self, index: int, result: Result) -> dict[str, Any]: ...

    def frame(self, choice: str) -> str:
        if self._running_usage:
            return f"data: {self._with_usage([choice])}\n\n"
        return f"data: {self._head}{choice}{self._tail}"

    def whole(self, results: Sequence[Result]) -> str:
        # One choice at a time, as the encoder holds the interpreter until it is done.
        return self._with_usage(dumps(self.choice(*each)) for each in enumerate(results))

    def closing(self) -> str:
        return (f"data: {self._with_usage([])}\n\n" if self._include_usage else "") + "data: [DONE]\n\n"

    def failure(self, error: ApiError) -> str:
        return f"data: {dumps(error.body())}\n\n"

    def _with_usage(self, choices: Iterable[str]) -> str:
        usage = self.usage
        counts = {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.generated,
            "total_tokens": usage.prompt + usage.generated,
            "prompt_tokens_details": {"cached_tokens": usage.cached},
        }
        return f'{self._head}{",".join(choices)}],"usage":{dumps(counts)}}}'


async def answer(request: HttpRequest, kind: type[B], make: Callable[[B, Model, Service], Reply]) -> Response:
    """Whatever can be refused is refused here, before a stream's 200 is sent."""
    service = service_of(request)
    generation = Generation(service.dispatcher, service.metrics)

    def admit(body: B, model: Model) -> Reply:
        reply = make(body, model, service)
        reply.usage = generation.usage
        try:
            _check_logprobs(reply.requests, model.info.context)
            generation.submit(model.engine, reply.requests, streams=reply.stream)
        except RequestError as error:
            error.param = reply.own_name(error.param)
            raise
        return reply

    return _Delivery(await service.prepare(request, kind, admit), generation)


def _check_logprobs(requests: Sequence[Request], context: int) -> None:
    total = 0
    for request in requests:
        if request.logprobs is not None:
            room = max(0, context - len(request.prompt))
            scored = room if request.max_tokens is None else min(room, request.max_tokens)
            total += (scored + (len(request.prompt) if request.score_from else 0)) * (request.logprobs + 1)
    if total > limits.LOGPROBS:
        raise RequestError(
            f"The reply could hold {total:,} log-probabilities, and the limit is {limits.LOGPROBS:,}. "
            "Ask for fewer answers, tokens or alternatives.",
            "logprobs",
        )


class _Delivery(Response):
    """Sends a reply while it watches for the client to leave, which cancels the work."""

    def __init__(self, reply: Reply, generation: Generation) -> None:
        super().__init__()
        self._reply, self._generation = reply, generation

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        generation = self._generation
        watcher = asyncio.create_task(self._watch(receive))
        try:
            with generation:
                await (self._stream(send) if self._reply.stream else self._whole(scope, receive, send))
        finally:
            watcher.cancel()
        state = scope["state"]
        state["usage"] = generation.usage
        if error := generation.error:
            state["status"] = error.status_code  # a stream has already said 200
            if error.status_code == 500:
                log.error("Request %s failed: %s", state["request_id"], error.detail)

    async def _watch(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._generation.fail(ApiError(CLIENT_LEFT, "The client left."))

    async def _whole(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply, generation = self._reply, self._generation
        taken = await generation.take()
        if error := generation.error:
            error.param = reply.own_name(error.param)
            return await error.response()(scope, receive, send)
        results = [result for _, result in sorted(taken, key=lambda each: each[0])]
        if _many_scores(taken):
            text = await asyncio.to_thread(reply.whole, results)
        else:
            text = reply.whole(results)
        await Response(text, headers=reply.headers, media_type="application/json")(scope, receive, send)

    async def _stream(self, send: Send) -> None:
        reply, generation = self._reply, self._generation
        headers = _STREAM_HEADERS | reply.headers | {"Content-Type": "text/event-stream; charset=utf-8"}
        raw_headers = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": raw_headers})
        scored = reply.requests[0].logprobs is not None
        text, done = reply.opening(), False
        while not done:
            if text:
                await send({"type": "http.response.body", "body": text.encode(), "more_body": True})
            taken = await generation.take()
            error, done = generation.error, not generation.unfinished
            if scored and _many_scores(taken):
                text = await asyncio.to_thread(self._frames, taken)
            else:
                text = self._frames(taken)
            if error:
                error.param = reply.own_name(error.param)
                text, done = text + reply.failure(error), True
            elif done:
                text += reply.closing()
        await send({"type": "http.response.body", "body": text.encode()})

    def _frames(self, taken: list[tuple[int, Result]]) -> str:
        for _, gained in taken:
            if gained.finish == "error":
                gained.finish = None  # the failure follows, and no normal finish may come before it
        return "".join([self._reply.frames(index, gained) for index, gained in taken])


def _many_scores(taken: list[tuple[int, Result]]) -> bool:
    return sum(len(result.scores) + len(result.prompt_scores) for _, result in taken) > _SCORES_ON_THE_LOOP
