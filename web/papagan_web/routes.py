"""What the page asks of its server, under `/demo/LANGUAGE/`.

Answers do not go through Gradio's events. After one broken request those all stop until Gradio has reloaded the page,
and they are cancelled by visitor, not by answer. Here an answer is one request, and Stop closes it.
The server remembers no visitor, and passes on only the fields named here, so these routes are not a way to the API.
"""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, Field, FiniteFloat, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route, Router

from papagan_web.client import Api, ApiError
from papagan_web.completion import ALTERNATIVES, TokenGrouper
from papagan_web.settings import SLIDERS, request_fields
from papagan_web.view import SCRIPTS, WORDS, Words, composed, figures, parts, spelled

MAX_MESSAGES = 1000
MAX_PIECES_DRAWN = 2000  # all are counted

Frames = AsyncGenerator[dict[str, Any], None]


class Message(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: str


class TextBody(BaseModel):
    model: str | None = None
    text: str


class GenerationBody(BaseModel):
    model: str | None = None
    visitor: str = Field(pattern="^[0-9a-f]{32}$")  # random, so nobody can name another visitor's cache
    settings: dict[str, FiniteFloat] = Field(default={}, max_length=len(SLIDERS))

    def api_fields(self) -> dict[str, Any]:
        return {"model": self.model, "cache_salt": f"demo-{self.visitor}", **request_fields(self.settings)}


class ChatBody(GenerationBody):
    messages: list[Message] = Field(max_length=MAX_MESSAGES, fail_fast=True)


class CompletionBody(GenerationBody):
    prompt: str


Body = TypeVar("Body", bound=BaseModel)


class Routes:
    def __init__(self, api: Api) -> None:
        self._api = api
        self.router = Router(
            [
                Route("/demo/{language}/{name}.js", _script),
                Route("/demo/{language}/status", self._status),
                Route("/demo/{language}/chat", _streamed(ChatBody, self._chat), methods=["POST"]),
                Route("/demo/{language}/completion", _streamed(CompletionBody, self._complete), methods=["POST"]),
                Route("/demo/{language}/pieces", _streamed(TextBody, self._pieces), methods=["POST"]),
            ]
        )

    async def _status(self, request: Request) -> Response:
        words = _words(request)
        health, models = await self._api.status()
        described = [
            {
                "id": model["id"],
                "label": words["adapter_of"].format_map(model) if model["parent"] else model["id"],
                "chat": model["kind"] == "chat",
                "parent": model["parent"],
                "defaults": model["defaults"],
                "banner": parts.banner(words, model),
                "about": parts.about(words, model),
            }
            for model in models
        ]
        status = "no_model" if health["status"] == "ready" and not models else health["status"]
        return JSONResponse({"status": status, "html": parts.status(words, status, health), "models": described})

    async def _chat(self, body: ChatBody, words: Words) -> Frames:
        fields = body.api_fields() | body.model_dump(include={"messages"}) | {"truncate_history": True}
        async with aclosing(self._api.generate("/v1/chat/completions", fields)) as stream:
            async for chunk, progress in stream:
                yield {
                    "content": chunk.text,
                    "reasoning": chunk.reasoning,
                    "figures": figures(progress, words),
                    "notice": words["dropped"].format(progress.dropped) if progress.dropped else "",
                }

    async def _complete(self, body: CompletionBody, words: Words) -> Frames:
        grouper = TokenGrouper(body.prompt, await self._api.control_tokens(body.model))
        fields = body.api_fields() | {"prompt": body.prompt, "echo": True, "logprobs": ALTERNATIVES}
        async with aclosing(self._api.generate("/v1/completions", fields)) as stream:
            async for chunk, progress in stream:
                tokens = [group for scored in chunk.scored for group in grouper.add(*scored)]
                if progress.finish:
                    tokens += grouper.flush()
                yield {"tokens": tokens, "figures": figures(progress, words)}

    async def _pieces(self, body: TextBody, words: Words) -> Frames:
        tokens = await self._api.tokenize(body.model, body.text)
        drawn = [(token, *spelled(piece)) for token, piece in tokens[:MAX_PIECES_DRAWN]]
        yield {"html": parts.pieces(words, drawn, len(tokens), len(composed(body.text)), len(body.text.split()))}


def _words(request: Request) -> Words:
    return WORDS[request.path_params["language"]]


async def _script(request: Request) -> Response:
    """The page's modules. `words.js` gives them the page's language and the sliders' ranges."""
    ranges = {name: slider._asdict() for name, slider in SLIDERS.items()}
    words = f"export const words = {json.dumps(_words(request))};\nexport const sliders = {json.dumps(ranges)};"
    script = (SCRIPTS | {"words": words}).get(request.path_params["name"])
    if script is None:
        raise HTTPException(404)
    return Response(script, media_type="text/javascript")


def _streamed(kind: type[Body], frames: Callable[[Body, Words], Frames]) -> Callable[[Request], Awaitable[Response]]:
    """An endpoint that reads a `kind` and answers in JSON Lines. The last line is `done` or `error`."""

    async def endpoint(request: Request) -> Response:
        # Another site's page cannot send this type without asking first.
        if not request.headers.get("content-type", "").startswith("application/json"):
            raise HTTPException(415, "The demo takes JSON.")
        try:
            body = kind.model_validate_json(await request.body())
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))[:80] or "body"
            raise HTTPException(413 if first["type"] == "too_long" else 400, f"{where}: {first['msg']}") from None
        return StreamingResponse(_lines(frames(body, _words(request))), media_type="application/x-ndjson")

    return endpoint


async def _lines(frames: Frames) -> AsyncIterator[str]:
    last: dict[str, Any] = {"done": True}
    try:
        async with aclosing(frames):
            async for frame in frames:
                yield json.dumps(frame) + "\n"
    except ApiError as error:
        last = {"error": {"status": error.status, "code": error.code, "message": str(error)}}
    yield json.dumps(last) + "\n"
