"""The HTTP API, as the demo uses it."""

import json
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx

_SHORTEST_TIMING = 0.06  # seconds: a speed taken over less would be the network's, not the model's


class ApiError(Exception):
    """`status` is 0 when the server could not be reached."""

    def __init__(self, status: int, message: str = "", code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


@dataclass
class Chunk:
    """What one event of a stream adds to the answer."""

    text: str = ""
    reasoning: str = ""
    scored: list[tuple[str, float | None, dict[str, float] | None]] = field(default_factory=list)


@dataclass
class Progress:
    """How a streamed answer stands."""

    dropped: int = 0  # old messages that the server left out
    tokens: int = 0
    wait: float | None = None  # seconds until the first token
    speed: float | None = None  # tokens a second after the first
    finish: str | None = None


class Api:
    def __init__(self, url: str, key: str | None) -> None:
        self._http = httpx.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(10, read=None),  # a request may wait long in the server's queue
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=False,  # HTTP_PROXY must not see our own traffic, or the key
        )

    async def status(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """`/health`, and once the server is ready, each model and adapter that writes text."""
        try:
            health = (await self._http.get("/health")).json()
            listed = (await self._json("GET", "/v1/models"))["data"] if health["status"] == "ready" else []
        except (httpx.HTTPError, ApiError):
            return {"status": "stopping", "error": None, "download": None}, []
        return health, [model for model in listed if model["kind"] in ("chat", "base") and not model["alias_of"]]

    async def tokenize(self, model: str | None, text: str) -> list[tuple[int, str]]:
        reply = await self._json(
            "POST", "/tokenize", json={"model": model, "prompt": text, "add_special_tokens": False}
        )
        return list(zip(reply["tokens"], reply["pieces"], strict=True))

    async def control_tokens(self, model: str | None) -> set[str]:
        info = await self._json("GET", "/tokenizer_info", params={"model": model} if model else {})
        return set(info["control_tokens"])

    async def generate(self, path: str, body: dict[str, Any]) -> AsyncGenerator[tuple[Chunk, Progress], None]:
        """Closing this hangs up, which cancels the request."""
        body = body | {"stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}}
        start = time.monotonic()
        async with self._open("POST", path, json=body) as response:
            progress = Progress(dropped=int(response.headers.get("X-Papagan-Dropped-Messages", 0)))
            async for line in _lines(response):
                if line.startswith("data: {"):
                    chunk = _read_event(json.loads(line[6:]), progress, time.monotonic() - start)
                    if chunk != Chunk() or progress.finish:
                        yield chunk, progress
        if progress.finish is None:
            raise ApiError(0)

    async def _json(self, method: str, path: str, **request: Any) -> Any:
        async with self._open(method, path, **request) as response:
            return json.loads(await response.aread())

    @asynccontextmanager
    async def _open(self, method: str, path: str, **request: Any) -> AsyncIterator[httpx.Response]:
        try:
            async with self._http.stream(method, path, **request) as response:
                if response.is_error:
                    error = json.loads(await response.aread())["error"]
                    raise ApiError(response.status_code, error["message"], error.get("code"))
                yield response
        except httpx.HTTPError as error:
            raise ApiError(0, str(error)) from error


async def _lines(response: httpx.Response) -> AsyncIterator[str]:
    """httpx's own `aiter_lines` also splits at U+2028 and U+0085, which a model may write."""
    rest = ""
    async for text in response.aiter_text():
        *lines, rest = (rest + text).split("\n")
        for line in lines:
            yield line


def _read_event(event: dict[str, Any], progress: Progress, elapsed: float) -> Chunk:
    if "error" in event:
        raise ApiError(500, event["error"]["message"], event["error"].get("code"))
    chunk = Chunk()
    for choice in event["choices"]:
        delta = choice.get("delta", {})
        chunk.text = choice.get("text") or delta.get("content") or ""
        chunk.reasoning = delta.get("reasoning_content") or ""
        scores = choice.get("logprobs")
        if scores:
            chunk.scored = list(zip(scores["tokens"], scores["token_logprobs"], scores["top_logprobs"], strict=True))
        progress.finish = choice.get("finish_reason") or progress.finish
    if progress.wait is None and (chunk.text or chunk.reasoning):
        progress.wait = elapsed
    if event.get("usage"):
        progress.tokens = event["usage"]["completion_tokens"]
        if progress.wait is not None and progress.tokens > 1 and elapsed - progress.wait > _SHORTEST_TIMING:
            progress.speed = (progress.tokens - 1) / (elapsed - progress.wait)
    return chunk
