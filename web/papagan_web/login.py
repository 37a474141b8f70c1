"""Signing in and out.

Gradio's own login wants a user name and keeps its sessions in one process. A cookie signed with the password holds
across restarts and replicas, and ends when the password changes.
"""

import hashlib
import hmac
import time
from collections import Counter
from collections.abc import Callable, Sequence
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from papagan_web.view import WORDS, parts

Passwords = Callable[[], Sequence[str]]  # asked at each request, so that a withdrawn one stops working at once

LIFETIME = 7 * 24 * 3600
MAX_FORM_BYTES = 4096
MAX_GUESSES = 20  # wrong passwords from one address in a minute


class Login:
    def __init__(self, passwords: Passwords, root_path: str) -> None:
        self._passwords = passwords
        self._root_path = root_path
        self._guesses: Counter[str] = Counter()
        self._guesses_until = 0.0

    def admits(self, request: Request) -> bool:
        cookie = request.cookies.get(self._cookie_name(request), "")
        expires = cookie.partition(".")[0]
        signed = any(_same(cookie, _signed(password, expires)) for password in self._passwords())
        return signed and int(expires) > time.time()

    def form(self, page: str, problem: str | None = None, status: int = 200) -> Response:
        return HTMLResponse(parts.login(WORDS["en" if page == "/en" else "tr"], problem), status)

    async def submit(self, request: Request, page: str) -> Response:
        """Answers the form that signs in, and the one that signs out."""
        body = b""
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_FORM_BYTES:
                return self.form(page, "too_long", 413)
        fields = parse_qs(body.decode(errors="replace"))
        if "sign_out" in fields:
            return self._redirect(request, page, "", 0)

        if time.monotonic() > self._guesses_until:
            self._guesses.clear()
            self._guesses_until = time.monotonic() + 60
        address = request.client.host if request.client else ""
        if self._guesses[address] >= MAX_GUESSES:
            return self.form(page, "too_many", 429)
        given = fields.get("key", [""])[0].strip()
        for password in self._passwords():
            if given and _same(given, password.strip()):
                return self._redirect(request, page, _signed(password, str(int(time.time()) + LIFETIME)), LIFETIME)
        self._guesses[address] += 1
        return self.form(page, "wrong", 403)

    def _redirect(self, request: Request, page: str, cookie: str, seconds: int) -> Response:
        # To the root path by name: the cookie holds only there, though the server also answers without it.
        response = RedirectResponse((self._root_path or ".") + ("/en" if page == "/en" else "/?lang=tr"), 303)
        response.set_cookie(
            self._cookie_name(request),
            cookie,
            max_age=seconds,
            path=self._root_path or "/",
            httponly=True,
            secure=request.headers.get("x-forwarded-proto", request.url.scheme) == "https",
        )
        return response

    def _cookie_name(self, request: Request) -> str:
        """Browsers share cookies among a host's ports, and with the paths below, so each address gets its own name."""
        address = request.headers.get("host", "") + self._root_path
        return f"papagan_login_{hashlib.sha256(address.encode()).hexdigest()[:8]}"


def _signed(password: str, expires: str) -> str:
    return f"{expires}.{hmac.digest(password.encode(), f'demo login {expires}'.encode(), 'sha256').hex()}"


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(), wanted.encode())
