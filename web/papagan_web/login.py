"""The API key as the demo's password.

Gradio's own login wants a user name and keeps its sessions in one process. A signed cookie holds across restarts
and replicas, and ends when the key changes.
"""

import hmac
import time
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from papagan_web.view import WORDS, parts

COOKIE = "papagan_login"
LIFETIME = 7 * 24 * 3600


class Login:
    def __init__(self, key: str, root_path: str) -> None:
        self._key = key.encode()
        self._cookie_path = root_path or "/"

    def admits(self, request: Request) -> bool:
        cookie = request.cookies.get(COOKIE, "")
        expires = cookie.partition(".")[0]
        return hmac.compare_digest(cookie.encode(), self._signed(expires).encode()) and int(expires) > time.time()

    def form(self, page: str, *, wrong: bool = False) -> Response:
        html = parts.login(WORDS["en" if page == "/en" else "tr"], wrong)
        return HTMLResponse(html, 403 if wrong else 200, {"Cache-Control": "no-store"})

    async def submit(self, request: Request, page: str) -> Response:
        given = parse_qs((await request.body()).decode(errors="replace")).get("key", [""])[0]
        if not hmac.compare_digest(given.strip().encode(), self._key.strip()):
            return self.form(page, wrong=True)
        response = RedirectResponse("en" if page == "/en" else "./?lang=tr", 303)
        response.set_cookie(
            COOKIE,
            self._signed(str(int(time.time()) + LIFETIME)),
            max_age=LIFETIME,
            path=self._cookie_path,
            httponly=True,
            secure=request.headers.get("x-forwarded-proto", request.url.scheme) == "https",
        )
        return response

    def _signed(self, expires: str) -> str:
        return f"{expires}.{hmac.digest(self._key, f'demo login {expires}'.encode(), 'sha256').hex()}"
