"""The HTTP API, as the demo uses it."""

import json
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx

FRAME = 0.06  # seconds between redraws: a GPU writes faster than a browser draws
ALL_FRAMES = 64  # redraws a second among all visitors: Gradio draws on the API's event loop


class ApiError(Exception):
    """`status` is 0 when the server could not be reached."""

    def __init__(self, status: int, message: str = "", code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


@dataclass
class Answer:
    """A streamed answer so far."""

    text: str = ""
    scored: list[tuple[str, float | None, dict[str, float] | None]] = field(default_factory=list)
    finish: str | None = None
    dropped: int = 0  # old messages that the server left out
    prompt_tokens: int = 0
    tokens: int = 0
    wait: float | None = None  # seconds until the first token
    speed: float | None = None  # tokens a second after the first


class Api:
    def __init__(self, url: str, key: str | None) -> None:
        self._open_now = 0
        self._http = httpx.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(10, read=None),  # a request may wait long in the server's queue
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=False,  # HTTP_PROXY must not see our own traffic, or the key
        )

    async def model(self) -> dict[str, Any]:
        """`/health`, with the model's entry in `/v1/models` once it is ready."""
        try:
            health = (await self._http.get("/health")).json()
            return (
                (await self._json("GET", "/v1/models"))["data"][0] | health if health["status"] == "ready" else health
            )
        except (httpx.HTTPError, ApiError):
            return {"status": "stopping"}

    async def tokenize(self, text: str) -> list[tuple[int, str]]:
        reply = await self._json("POST", "/tokenize", {"prompt": text, "add_special_tokens": False})
        return list(zip(reply["tokens"], reply["pieces"], strict=True))

    async def generate(self, path: str, body: dict[str, Any]) -> AsyncGenerator[Answer, None]:
        """The growing answer, once a frame and at the end. Closing this hangs up, which cancels the request."""
        body = body | {"stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}}
        start, drawn = time.monotonic(), -math.inf
        async with self._open("POST", path, body) as response:
            answer = Answer(dropped=int(response.headers.get("X-Papagan-Dropped-Messages", 0)))
            async for line in response.aiter_lines():
                if line.startswith("data: {"):
                    now = time.monotonic()
                    _take(answer, json.loads(line[6:]), now - start)
                    if answer.text and not answer.finish and now - drawn >= max(FRAME, self._open_now / ALL_FRAMES):
                        drawn = now
                        yield answer
        if answer.finish is None:
            raise ApiError(0)
        yield answer

    async def _json(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        async with self._open(method, path, body) as response:
            return json.loads(await response.aread())

    @asynccontextmanager
    async def _open(self, method: str, path: str, body: dict[str, Any] | None) -> AsyncIterator[httpx.Response]:
        self._open_now += 1
        try:
            async with self._http.stream(method, path, json=body) as response:
                if response.is_error:
                    error = json.loads(await response.aread())["error"]
                    raise ApiError(response.status_code, error["message"], error.get("code"))
                yield response
        except httpx.HTTPError as error:
            raise ApiError(0, str(error)) from error
        finally:
            self._open_now -= 1


def _take(answer: Answer, chunk: dict[str, Any], elapsed: float) -> None:
    if error := chunk.get("error"):
        raise ApiError(500, error["message"], error.get("code"))
    for choice in chunk["choices"]:
        answer.text += choice.get("text") or choice.get("delta", {}).get("content") or ""
        answer.finish = choice.get("finish_reason") or answer.finish
        if scores := choice.get("logprobs"):
            answer.scored += zip(scores["tokens"], scores["token_logprobs"], scores["top_logprobs"], strict=True)
    if answer.wait is None and answer.text:
        answer.wait = elapsed
    if usage := chunk.get("usage"):
        answer.prompt_tokens, answer.tokens = usage["prompt_tokens"], usage["completion_tokens"]
        # Over less than a frame the figure would be the network's, not the model's.
        if answer.wait is not None and answer.tokens > 1 and elapsed - answer.wait > FRAME:
            answer.speed = (answer.tokens - 1) / (elapsed - answer.wait)
