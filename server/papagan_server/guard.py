"""Who may ask, and how much. Plain ASGI round the whole application, the demo included."""

from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from papagan_server import limits
from papagan_server.errors import ApiError, as_api_error, quoted
from papagan_server.keys import Caller, Keys, RateLimited
from papagan_server.settings import Settings

_LOOPBACK = ("localhost", "*.localhost", "127.0.0.1", "::1")


def is_api(path: str) -> bool:
    return path.startswith("/v1/") or path in ("/tokenize", "/detokenize", "/tokenizer_info")


class Guard:
    """Puts the request's `Caller` in its state."""

    def __init__(self, app: ASGIApp, settings: Settings, keys: Keys) -> None:
        self._app, self._keys = app, keys
        self._origins = settings.allow_origins
        self._hosts = [*_LOOPBACK, settings.host.lower(), *map(_host_name, settings.allow_hosts)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == "/health":  # probes come by any address, with no key
            return await self._app(scope, receive, send)
        path, headers = scope["path"], Headers(scope=scope)
        counted = scope["method"] == "POST" and is_api(path)
        try:
            caller = self._caller_with_key(headers) or self._caller_without_key(path, headers)
            scope["state"]["caller"] = caller
            _check_size(int(headers.get("content-length", 0)))
            if counted:
                caller.enter()
        except (ApiError, RateLimited) as error:
            return await as_api_error(error).response(path)(scope, receive, send)
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            _check_size(received)
            return message

        try:
            await self._app(scope, receive_within_limit, send)
        finally:
            if counted:
                caller.leave()

    def _caller_with_key(self, headers: Headers) -> Caller | None:
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        caller = self._keys.find(bearer.strip()) if scheme.lower() == "bearer" else None
        return caller or self._keys.find(headers.get("x-api-key", ""))

    def _caller_without_key(self, path: str, headers: Headers) -> Caller:
        if self._keys.required and (is_api(path) or path == "/metrics"):  # the demo has its own login
            raise ApiError(
                401,
                "The API key is missing or wrong. Send it in the header 'Authorization: Bearer KEY' or 'x-api-key'.",
                code="invalid_api_key",
                headers={"WWW-Authenticate": "Bearer"},
            )
        hosts = [
            host.split(",")[0].strip().lower()
            for name in ("host", "x-forwarded-host")
            for host in headers.getlist(name)
        ]
        if not self._keys.required:
            self._check_hosts(hosts)
        origin = headers.get("origin", "").lower()
        if origin and origin.partition("://")[2] not in hosts and not {origin, "*"}.intersection(self._origins):
            raise ApiError(
                403,
                f"Pages from {quoted(origin)} may not call this server. "
                "Name that site with --allow-origin (PAPAGAN_ALLOW_ORIGIN).",
                code="origin_not_allowed",
            )
        return self._keys.anonymous

    def _check_hosts(self, hosts: list[str]) -> None:
        """Any web page can point a name of its own at this address; only the Host header gives that away."""
        for name in map(_host_name, hosts):
            if not any(fnmatchcase(name, pattern) for pattern in self._hosts):
                raise ApiError(
                    403,
                    f"This server has no API key, so it does not answer to the host name {quoted(name)}. "
                    "Start it with --api-key, or name that host with --allow-host (PAPAGAN_ALLOW_HOST).",
                    code="host_not_allowed",
                )


def _host_name(host: str) -> str:
    """Without scheme, port or brackets."""
    try:
        return urlsplit(host if "://" in host else f"//{host}").hostname or host.lower()
    except ValueError:
        return host.lower()


def _check_size(size: int) -> None:
    if size > limits.BODY_BYTES:
        raise ApiError(413, f"The request's body is over the limit of {limits.BODY_BYTES:,} bytes.", code="too_large")


class StripRootPath:
    """Lets a proxy pass the root path on or take it off, as it likes."""

    def __init__(self, app: ASGIApp, root_path: str) -> None:
        self._app, self._root = app, root_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if path == self._root:
            return await RedirectResponse(f"{path}/")(scope, receive, send)
        if path.startswith(f"{self._root}/"):
            raw_path = scope["raw_path"].removeprefix(self._root.encode())
            scope = {**scope, "path": path.removeprefix(self._root), "raw_path": raw_path}
        await self._app(scope, receive, send)
