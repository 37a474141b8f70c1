"""What a visitor may reach: the demo's own routes, and of Gradio only the page and its files.

Gradio also has routes that upload, serve and proxy files, and gains more with each release, so we list what is open.
"""

import re

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from papagan_web.login import Login
from papagan_web.view import language_of

_PAGES = ("/", "/en")
_GRADIO = re.compile(r"/|/en|/config|/theme\.css|/favicon\.ico|/(assets|static)/.+")
_OWN = re.compile(r"/demo/(tr|en)/[a-z.]+")
_HEADERS = {
    # Gradio needs inline scripts and eval. Everything else keeps the browser on this host.
    "Content-Security-Policy": "default-src 'self'; script-src 'self' 'unsafe-inline' 'unsafe-eval'; "
    "style-src 'self' 'unsafe-inline'; img-src 'self' data:; font-src 'self' data:; object-src 'none'; "
    "base-uri 'self'; form-action 'self'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "X-Accel-Buffering": "no",
}


class Gate:
    def __init__(self, gradio: ASGIApp, routes: ASGIApp, login: Login | None) -> None:
        self.gradio = gradio
        self._routes = routes
        self._login = login

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        path = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        # Given an Origin, Gradio would let any site read its replies.
        headers = [header for header in scope["headers"] if header[0] != b"origin"]
        scope = {**scope, "path": path, "root_path": "", "headers": headers}
        app = await self._route(Request(scope, receive), path)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                reply_headers = MutableHeaders(scope=message)
                reply_headers.update(_HEADERS)
                if not path.startswith(("/assets/", "/static/")):
                    reply_headers["Cache-Control"] = "no-store"  # these change with an upgrade or a sign-out
            await send(message)

        await app(scope, receive, send_with_headers)

    async def _route(self, request: Request, path: str) -> ASGIApp:
        if self._login and request.method == "POST" and path in _PAGES:
            return await self._login.submit(request, path)
        if _OWN.fullmatch(path):
            app = self._routes
        elif _GRADIO.fullmatch(path) and request.method in ("GET", "HEAD") and "deep_link" not in request.query_params:
            app = self.gradio
        else:
            raise HTTPException(404)
        if path == "/" and language_of(request) == "en":
            return RedirectResponse("en", headers={"Vary": "Accept-Language"})
        if self._login and not self._login.admits(request):
            if path in _PAGES:
                return self._login.form(path)
            raise HTTPException(401, "Reload the page and sign in again.")
        return app
