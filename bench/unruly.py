"""The soak's unruly clients: requests that are costly to read, to check or to answer."""

import http.client
import json
import random
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

CHAT = "/v1/chat/completions"
PATIENCE = 120  # seconds
HELLO = [{"role": "user", "content": "Selam"}]


class Visit(NamedTuple):
    path: str
    body: Any
    expected: tuple[int, ...]
    header: bytes = b""


def schema_request(schema: dict[str, Any], n: int) -> dict[str, Any]:
    return {"messages": HELLO, "n": n, "max_tokens": 16, "response_format": {"type": "json_schema", "schema": schema}}


def digits(rng: random.Random, count: int = 8) -> str:
    """They make each request new, so that no cache spares the server its work."""
    return "".join(rng.choices("0123456789", k=count))


VISITS: dict[str, Callable[[random.Random], Visit]] = {
    "slow pattern": lambda rng: Visit(
        CHAT, schema_request({"type": "string", "pattern": "(?i)" + r"[\s\S]" * 100 + digits(rng)}, 128), (200, 400)
    ),
    "long constant": lambda rng: Visit(CHAT, schema_request({"const": "a" * 60_000 + digits(rng)}, 128), (200, 400)),
    "long pattern": lambda rng: Visit(
        CHAT, schema_request({"type": "string", "pattern": "(?i)" + r"\w" * 21_000 + digits(rng)}, 1), (400,)
    ),
    "huge header": lambda rng: Visit(CHAT, {}, (431,), b"a" * 40_000_000),
    "large login form": lambda rng: Visit("/", b"a=1&" * 500_000, (413,)),
    "costly text": lambda rng: Visit("/tokenize", {"prompt": "\u0f73" * 690_000}, (400,)),
    "many choices": lambda rng: Visit(
        CHAT, {"messages": HELLO, "n": 128, "max_tokens": 128, "ignore_eos": True}, (200,)
    ),
    "guessing": lambda rng: Visit(
        CHAT, {"messages": [{"role": "user", "content": f"Şifrem {digits(rng)}"}], "max_tokens": 1}, (200,)
    ),
}


def send(port: int, key: str, visit: Visit) -> int:
    body = visit.body if isinstance(visit.body, bytes) else json.dumps(visit.body, ensure_ascii=False).encode()
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    try:
        connection.request("POST", visit.path, body, {"Authorization": f"Bearer {key}", "X-Filler": visit.header})
        response = connection.getresponse()
        response.read()
        return response.status
    finally:
        connection.close()


def pester(port: int, key: str, seconds: float, pause: float, kinds: list[str]) -> Counter[str]:
    """One client of each kind, side by side. Outcomes that begin with `fault` fail the soak."""
    until = time.monotonic() + seconds

    def client(name: str) -> Counter[str]:
        rng, outcomes = random.Random(f"{name}{until}"), Counter[str]()
        while time.monotonic() < until:
            visit = VISITS[name](rng)
            try:
                status = send(port, key, visit)
                outcomes[f"{'' if status in (*visit.expected, 429) else 'fault: '}{name}: {status}"] += 1
            except OSError as error:
                outcomes[f"fault: {name}: {type(error).__name__}"] += 1
            time.sleep(min(rng.uniform(0, 2 * pause), max(0, until - time.monotonic())))
        return outcomes

    with ThreadPoolExecutor(len(kinds)) as pool:
        return sum(pool.map(client, kinds), Counter())
