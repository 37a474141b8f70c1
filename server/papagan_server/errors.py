"""Every failure leaves as OpenAI's envelope: `{"error": {"message", "type", "param", "code"}}`."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from papagan.errors import EngineStopped, QueueFull, RequestError

CLIENT_LEFT = 499  # nginx's number; only logs and metrics ever see it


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
        self.code = code

    def body(self) -> dict[str, Any]:
        kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
        kind = "server_error" if self.status_code >= 500 else kinds.get(self.status_code, "invalid_request_error")
        return {"error": {"message": self.detail, "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status_code, self.headers)


def as_api_error(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case RequestError():
            return ApiError(400, str(error), param=error.param, code=error.code)
        case QueueFull():
            return ApiError(429, str(error), code="rate_limit_exceeded")
        case EngineStopped():
            return ApiError(503, str(error), code="server_unavailable")
        case HTTPException():
            return ApiError(error.status_code, error.detail, headers=error.headers)
        case ClientDisconnect():
            return ApiError(CLIENT_LEFT, "The client left before its request was whole.")
    return ApiError(500, "The server failed on this request. Its log has the cause.")


def handle_errors(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> JSONResponse:
        return as_api_error(error).response()

    for kind in (HTTPException, RequestError, QueueFull, EngineStopped, ClientDisconnect, Exception):
        app.add_exception_handler(kind, handle)


def quoted(text: object) -> str:
    """A client's value, cut short, for a message."""
    shown = repr(text)
    return shown if len(shown) <= 80 else f"{shown[:77]}..."
