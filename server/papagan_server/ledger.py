"""Gives each request an id, and counts and logs those of the API. No text of a client's reaches the log."""

import logging
import re
import secrets
import time
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from papagan_server.guard import is_api
from papagan_server.service import Service

log = logging.getLogger(__name__)

_USABLE_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


class Ledger:
    def __init__(self, app: ASGIApp, service: Service, routes: Collection[str]) -> None:
        self._app, self._service, self._routes = app, service, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = Headers(scope=scope).get("x-request-id", "")
        state = scope.setdefault("state", {})
        request_id = state["request_id"] = given if _USABLE_ID.fullmatch(given) else f"req_{secrets.token_hex(12)}"

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                state["status"] = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id.encode())]
            await send(message)

        if not is_api(path := scope["path"]):
            return await self._app(scope, receive, send_with_id)
        service, began = self._service, time.perf_counter()
        service.open_requests += 1
        try:
            await self._app(scope, receive, send_with_id)
        except Exception:  # the application has answered 500 if it still could
            state["status"] = 500
            log.exception("Request %s failed.", request_id)
        finally:
            service.open_requests -= 1
        route, status = path if path in self._routes else "other", state.get("status")
        service.metrics.requests.labels(route, status).inc()
        if service.settings.log_requests:
            usage = state.get("usage")
            log.info(
                "%s %s %s %s %s %.0f ms%s",
                time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
                request_id,
                scope["client"][0] if scope.get("client") else "-",
                route,
                status,
                (time.perf_counter() - began) * 1000,
                f", {usage.prompt} tokens in ({usage.cached} cached), {usage.generated} out" if usage else "",
            )
