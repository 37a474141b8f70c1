"""What a client can send before the application sees a request, and what we rely on inside uvicorn."""

import http.client
import json
import socket
from contextlib import suppress

import pytest
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from papagan_server import limits
from papagan_server.connection import Connection
from papagan_server.server import Server
from tests.server.harness import CHAT, HELLO, serving, wait_for

START = b"GET /health HTTP/1.1\r\nHost: localhost\r\n"


def exchange(api, data):
    with socket.create_connection(("127.0.0.1", api.port), 30) as connection:
        connection.sendall(data)
        response = http.client.HTTPResponse(connection)
        response.begin()
        return response.status, json.loads(response.read())


@pytest.mark.parametrize(
    ("data", "limit"),
    [
        (START + b"X: " + b"a" * 40_000_000 + b"\r\n\r\n", "65,536 bytes"),
        (START + b"X" * 1_000_000, "65,536 bytes"),
        (START + (b"X: " + b"a" * 1000 + b"\r\n") * 70 + b"\r\n", "65,536 bytes"),
        (START + b"X: a\r\n" * 129 + b"\r\n", "more than 128"),
        (b"GET /health?" + b"a" * 4_000_000, "8,192 bytes"),
    ],
    ids=["value", "name", "sum", "count", "line"],
)
def test_a_head_past_its_limits_gets_a_431_that_states_them(api, data, limit):
    status, body = exchange(api, data)
    assert status == 431 and limit in body["error"]["message"]


def test_heads_within_the_limits_pass_one_after_another(api):
    headers = {f"X-{n}": "a" * 500 for n in range(100)}
    assert [api.get("/health?" + "a" * 8000, headers=headers).status_code for _ in range(3)] == [200] * 3


def test_what_is_not_http_gets_the_envelope(api):
    status, body = exchange(api, b"Selam\r\n\r\n")
    assert (status, body["error"]["code"]) == (400, "invalid_http")


@pytest.mark.parametrize(
    "data",
    [
        f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: ".encode()
        + b"a" * 10**6,
        (START + b"\r\n") * 100 * limits.PIPELINED,
    ],
    ids=["trailer", "pipeline"],
)
def test_endless_trailers_and_pipelines_end_the_connection(api, data):
    received = b""
    with socket.create_connection(("127.0.0.1", api.port), 30) as connection, suppress(ConnectionError):
        connection.sendall(data)
        received = connection.makefile("rb").read()
    assert received.count(b"200 OK") <= 2 * limits.PIPELINED


@pytest.mark.parametrize(("ours", "theirs"), [(Connection, HttpToolsProtocol), (Server, uvicorn.Server)])
def test_uvicorn_still_has_each_method_that_we_override(ours, theirs):
    overridden = {name for name, value in vars(ours).items() if callable(value) and not name.startswith("_")}
    assert {name for name in overridden if not hasattr(theirs, name)} <= {"waiting_on_client", "handle_reload"}


def test_uvicorns_private_fields_mean_what_we_take_them_to(model, backend):
    body = json.dumps({"messages": HELLO, "max_tokens": 1}).encode()
    with serving(model) as api, socket.create_connection(("127.0.0.1", api.port), 30) as client:
        (connection,) = wait_for(lambda: list(api.server.server_state.connections))
        assert connection.cycle is None and connection.loop.is_running()
        assert connection.transport.get_write_buffer_size() == 0
        backend.open.clear()
        client.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode())
        cycle = wait_for(lambda: connection.cycle)
        assert (connection.url, connection.headers[0]) == (CHAT.encode(), (b"host", b"localhost"))
        assert cycle.more_body and not cycle.response_complete and connection.waiting_on_client()
        client.sendall(body)
        wait_for(lambda: not cycle.more_body)
        assert connection.waiting_on_client() is None
        client.sendall(START + b"\r\n")
        wait_for(lambda: len(connection.pipeline) == 1)
        backend.open.set()
        wait_for(lambda: cycle.response_complete)
