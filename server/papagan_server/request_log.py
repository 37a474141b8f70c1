"""Gives each request an id, and counts and logs those of the API. No key or text of a client's reaches the log."""

import logging
import re
import secrets
import time
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from papagan_server.guard import is_api
from papagan_server.keys import DEMO
from papagan_server.service import Service

log = logging.getLogger(__name__)

_USABLE_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


class RequestLog:
    """It reads from the request's state the `caller`, and what a route left there: `usage`, `model` and `status`."""

    def __init__(self, app: ASGIApp, service: Service, routes: Collection[str]) -> None:
        self._app, self._service, self._routes = app, service, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = Headers(scope=scope).get("x-request-id", "")
        request_id = given if _USABLE_ID.fullmatch(given) else f"req_{secrets.token_hex(12)}"
        state = scope.setdefault("state", {})
        state["request_id"] = request_id

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                state["status"] = message["status"]
                added = {"x-request-id": request_id} | (state["caller"].headers() if "caller" in state else {})
                encoded = [(name.encode(), value.encode()) for name, value in added.items()]
                message["headers"] = [*message.get("headers", ()), *encoded]
            await send(message)

        if not is_api(scope["path"]):
            return await self._app(scope, receive, send_with_headers)
        began = time.perf_counter()
        self._service.open_requests += 1
        try:
            await self._app(scope, receive, send_with_headers)
        except Exception:  # the application has answered 500 if it still could
            state["status"] = 500
            log.exception("Request %s failed.", request_id)
        finally:
            self._service.open_requests -= 1
        self._record(scope, time.perf_counter() - began)

    def _record(self, scope: Scope, seconds: float) -> None:
        state, metrics = scope["state"], self._service.metrics
        route = scope["path"] if scope["path"] in self._routes else "other"
        status, usage = state.get("status"), state.get("usage")
        key = state["caller"].grant.name if "caller" in state else "-"
        metrics.requests.labels(route, status).inc()
        metrics.key_requests.labels(key, status).inc()
        tokens = ""
        if usage:
            metrics.key_tokens.labels(key, state["model"], "prompt").inc(usage.prompt)
            metrics.key_tokens.labels(key, state["model"], "generated").inc(usage.generated)
            tokens = f", {usage.prompt} tokens in ({usage.cached} cached), {usage.generated} out, {state['model']}"
        is_poll = key == DEMO and scope["method"] == "GET"  # each open page keeps asking what is served
        if self._service.settings.log_requests and not is_poll:
            log.info(
                "%s %s %s %s %s %.0f ms%s, key %s",
                time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
                state["request_id"],
                scope["client"][0] if scope.get("client") else "-",
                route,
                status,
                seconds * 1000,
                tokens,
                key,
            )
