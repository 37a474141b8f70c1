"""One HTTP connection: uvicorn's, with bounds on what its parser holds before the application sees a request."""

import re
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from papagan_server import limits
from papagan_server.errors import ApiError

_UPGRADE = re.compile(rb"\r\nupgrade:[^\r]*", re.IGNORECASE)
_LINGER = 5  # seconds for which a refused client may go on sending


class Connection(HttpToolsProtocol):
    """The `on_` methods are the parser's callbacks. An error in one ends the parsing and calls `send_400_response`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._in_body = False
        self._held = 0  # bytes that came since the parser last gave out a head or some body
        self._refusal: ApiError | None = None

    def data_received(self, data: bytes) -> None:
        if self._refusal is not None:
            return
        if not self._in_body:
            # Java's HTTP client offers HTTP/2 with each request, and the parser then loses the body.
            head, gap, body = data.partition(b"\r\n\r\n")
            data = _UPGRADE.sub(b"", head) + gap + body
        self._held += len(data)
        super().data_received(data)
        if self._held > limits.HEAD_BYTES and self._refusal is None:
            self._refusal = _too_large(f"headers are over the limit of {limits.HEAD_BYTES:,} bytes")
            self.send_400_response("")

    def on_url(self, url: bytes) -> None:
        super().on_url(url)
        self._check(len(self.url), limits.REQUEST_LINE_BYTES, "URL is over the limit of {:,} bytes")

    def on_header(self, name: bytes, value: bytes) -> None:
        super().on_header(name, value)
        self._check(len(self.headers), limits.HEADERS, "headers number more than {}")

    def on_headers_complete(self) -> None:
        size = len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
        self._check(size, limits.HEAD_BYTES, "headers are over the limit of {:,} bytes")
        self._check(len(self.pipeline), limits.PIPELINED, "connection has more than {} requests waiting")
        self._in_body, self._held = True, 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._held = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_body = False
        super().on_message_complete()

    def _check(self, count: int, limit: int, problem: str) -> None:
        if count > limit:
            self._refusal = _too_large(problem.format(limit))
            raise self._refusal

    def send_400_response(self, msg: str) -> None:
        self._refusal = self._refusal or ApiError(400, "The request is not valid HTTP/1.1.", code="invalid_http")
        if self.cycle is not None and not self.cycle.response_complete:
            self.transport.abort()  # an earlier request's reply is under way, and nothing may be written into it
            return
        response = self._refusal.response()
        status = HTTPStatus(response.status_code)
        lines = [f"HTTP/1.1 {status.value} {status.phrase}".encode(), b"connection: close"]
        lines += [name + b": " + value for name, value in response.raw_headers]
        self.transport.write(b"\r\n".join([*lines, b"", response.body]))
        # Closing with data unread would reset the connection, and a client that is still sending would lose the reply.
        self.transport.write_eof()
        self.loop.call_later(_LINGER, self.transport.abort)

    def waiting_on_client(self) -> object | None:
        """A value that changes whenever the client makes progress; None while it is the server's turn."""
        cycle, unsent = self.cycle, self.transport.get_write_buffer_size()
        if unsent or cycle is None or cycle.more_body or cycle.response_complete:
            return cycle, unsent, cycle and cycle.response_complete
        return None


def _too_large(problem: str) -> ApiError:
    return ApiError(431, f"The request's {problem}.", code="too_large")
