"""What may reach Gradio: the few routes that the page needs, and nothing that names a file.

Gradio also has routes that upload, serve and proxy files, and gains more with each release, so we list what is open.
"""

import json
import re
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from papagan_web.login import Login
from papagan_web.view import language_of

_PAGES = ("/", "/en")
_GET = re.compile(r"/|/en|/config|/theme\.css|/favicon\.ico|/(assets|static)/.+|/gradio_api/(app_id|queue/data)")
_POST = re.compile(r"/gradio_api/(queue/join|cancel|reset)")
_HEADERS = {
    # Gradio needs inline scripts and eval. Everything else keeps the browser on this host.
    "Content-Security-Policy": "default-src 'self'; script-src 'self' 'unsafe-inline' 'unsafe-eval'; "
    "style-src 'self' 'unsafe-inline'; img-src 'self' data:; font-src 'self' data:; object-src 'none'; "
    "base-uri 'self'; form-action 'self'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "X-Accel-Buffering": "no",
}


class Gate:
    def __init__(self, gradio: ASGIApp, login: Login | None) -> None:
        self._gradio = gradio
        self._login = login

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        path = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        # Given an Origin, Gradio would let any site read its replies.
        headers = [header for header in scope["headers"] if header[0] != b"origin"]
        scope = {**scope, "path": path, "root_path": "", "headers": headers}
        request = Request(scope, receive)
        app = await self._route(request, path)
        if app is self._gradio and request.method == "POST":
            receive = _replay(await _checked_body(request), receive)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await app(scope, receive, send_with_headers)

    async def _route(self, request: Request, path: str) -> ASGIApp:
        if self._login and request.method == "POST" and path in _PAGES:
            return await self._login.submit(request, path)
        allowed = {"GET": _GET, "HEAD": _GET, "POST": _POST}.get(request.method)
        if allowed is None or not allowed.fullmatch(path) or "deep_link" in request.query_params:
            raise HTTPException(404)
        if path == "/" and language_of(request) == "en":
            return RedirectResponse("en", headers={"Vary": "Accept-Language"})
        if self._login and not self._login.admits(request):
            if path in _PAGES:
                return self._login.form(path)
            raise HTTPException(401, "Reload the page and sign in again.")
        return self._gradio


async def _checked_body(request: Request) -> bytes:
    # Another site's page cannot send this type without asking first.
    if not request.headers.get("content-type", "").startswith("application/json"):
        raise HTTPException(415, "The demo takes JSON.")
    body = await request.body()
    try:
        json.loads(body, object_hook=_refuse_file)
    except (ValueError, RecursionError):
        raise HTTPException(400, "The request is not valid JSON.") from None
    return body


def _refuse_file(value: dict[str, Any]) -> None:
    """Gradio copies or downloads whatever such an object names, even when it is given for a text box."""
    if "path" in value:
        raise HTTPException(400, "The demo takes no files.")


def _replay(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
