"""Every failure leaves in one envelope: `{"error": {"message", "type", "param", "code"}}`."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from papagan.errors import EngineStopped, QueueFull, RequestError
from papagan_server.catalog import UnknownModel
from papagan_server.keys import RateLimited

CLIENT_LEFT = 499  # nginx's number; only logs and metrics ever see it
ANTHROPIC_PATH = "/v1/messages"

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ANTHROPIC_TYPES = _TYPES | {404: "not_found_error", 413: "request_too_large"}
_CODES = {404: "not_found", 405: "method_not_allowed", 429: "rate_limit_exceeded", 503: "server_unavailable"}


class ApiError(HTTPException):
    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        retry = {"Retry-After": "1"} if status in (429, 503) else {}
        super().__init__(status, message, retry | dict(headers or {}))
        self.param = param
        self.code = code or _CODES.get(status, "server_error" if status >= 500 else "invalid_request")

    def body(self, path: str = "") -> dict[str, Any]:
        """Anthropic's routes have their own words for the types, and one more field."""
        anthropic = path.startswith(ANTHROPIC_PATH)
        if self.status_code >= 500:
            kind = "api_error" if anthropic else "server_error"
        else:
            kind = (_ANTHROPIC_TYPES if anthropic else _TYPES).get(self.status_code, "invalid_request_error")
        body = {"error": {"message": self.detail, "type": kind, "param": self.param, "code": self.code}}
        return {"type": "error", **body} if anthropic else body

    def response(self, path: str = "") -> JSONResponse:
        return JSONResponse(self.body(path), self.status_code, self.headers)


def as_api_error(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case UnknownModel():
            return ApiError(404, str(error), param=error.param, code=error.code)
        case RequestError():
            return ApiError(400, str(error), param=error.param, code=error.code)
        case RateLimited():
            return ApiError(429, str(error), headers={"Retry-After": str(error.retry_after)})
        case QueueFull():
            return ApiError(429, str(error))
        case EngineStopped():
            return ApiError(503, str(error))
        case HTTPException():
            return ApiError(error.status_code, error.detail, headers=error.headers)
        case ClientDisconnect():
            return ApiError(CLIENT_LEFT, "The client left before its request was whole.")
    return ApiError(500, "The server failed on this request. Its log has the cause.")


def handle_errors(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> JSONResponse:
        return as_api_error(error).response(request.scope["path"])

    for kind in (HTTPException, RequestError, QueueFull, EngineStopped, ClientDisconnect, Exception):
        app.add_exception_handler(kind, handle)


def quoted(text: object) -> str:
    """A client's value, cut short, for a message."""
    shown = repr(text)
    return shown if len(shown) <= 80 else f"{shown[:77]}..."
