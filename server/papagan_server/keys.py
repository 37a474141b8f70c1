"""API keys: who a caller is, and how much it may ask for. Only a key's name is ever logged."""

import hashlib
import math
import re
import secrets
import threading
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError, QueueFull
from papagan.files import read_text
from papagan_server.settings import Settings
from papagan_server.store import Store

_NAME = re.compile(r"[\w.@-]{1,64}")
_LIMITS = ("concurrent_requests", "tokens_per_minute")
RATE_LIMIT_HEADERS = [
    f"x-ratelimit-{figure}-{unit}" for figure in ("limit", "remaining", "reset") for unit in ("requests", "tokens")
]
ANONYMOUS, DEMO = "anonymous", "demo"


class RateLimited(QueueFull):
    def __init__(self, message: str, seconds: float = 1) -> None:
        super().__init__(message)
        self.retry_after = max(1, math.ceil(seconds))


@dataclass(frozen=True)
class Grant:
    """What the operator wrote for one key."""

    name: str
    concurrent_requests: int | None = None
    tokens_per_minute: int | None = None


class Caller:
    """One key's running state, which outlives a reload of the keys. Thread-safe."""

    def __init__(self, grant: Grant) -> None:
        self.grant = grant
        self.id = secrets.token_hex(8)  # its owner in the engine; a name can pass to another key
        self.store = Store()
        self._open = 0
        self._spent = 0.0  # tokens; they drain at the rate that the key is allowed
        self._drained_at = time.monotonic()
        self._lock = threading.Lock()

    def enter(self) -> None:
        """Count a request until `leave`, or raise `RateLimited`."""
        limit = self.grant.concurrent_requests
        if limit is not None and self._open >= limit:
            raise RateLimited(f"This key may have {limit} requests running at once. Wait for one to finish.")
        self.admit(0)
        self._open += 1

    def leave(self) -> None:
        self._open -= 1

    def admit(self, tokens: int) -> None:
        """Take a prompt's tokens from the allowance, or raise `RateLimited`."""
        limit = self.grant.tokens_per_minute
        if limit is None:
            return
        if tokens > limit:
            raise RateLimited(f"The request has {tokens:,} tokens, and this key may use {limit:,} a minute.", 60)
        with self._lock:
            missing = max(tokens, 1) - self._remaining(limit)
            if missing > 0:
                seconds = missing * 60 / limit
                message = f"This key may use {limit:,} tokens a minute. Try again in {math.ceil(seconds)} s."
                raise RateLimited(message, seconds)
            self._spent += tokens

    def spend(self, tokens: int) -> None:
        """An answer is never cut off: what it overdraws delays the next request."""
        limit = self.grant.tokens_per_minute
        if limit is not None:
            with self._lock:
                self._remaining(limit)
                self._spent = max(0, self._spent + tokens)

    def _remaining(self, limit: int) -> float:
        now = time.monotonic()
        self._spent = max(0, self._spent - (now - self._drained_at) * limit / 60)
        self._drained_at = now
        return limit - self._spent

    def headers(self) -> dict[str, str]:
        """OpenAI's rate-limit headers, for the limits that this key has."""
        headers = {}
        requests, tokens = self.grant.concurrent_requests, self.grant.tokens_per_minute
        if requests is not None:
            headers["x-ratelimit-limit-requests"] = str(requests)
            headers["x-ratelimit-remaining-requests"] = str(max(0, requests - self._open))
            headers["x-ratelimit-reset-requests"] = "1s" if self._open else "0s"
        if tokens is not None:
            with self._lock:
                remaining = self._remaining(tokens)
            headers["x-ratelimit-limit-tokens"] = str(tokens)
            headers["x-ratelimit-remaining-tokens"] = str(max(0, int(remaining)))
            headers["x-ratelimit-reset-tokens"] = f"{math.ceil((tokens - remaining) * 60 / tokens)}s"
        return headers


class Keys:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.required = bool(settings.api_keys or settings.keys_file)
        self.anonymous = Caller(Grant(ANONYMOUS))
        self.demo = Caller(Grant(DEMO))
        self.demo_key = secrets.token_urlsafe(32)  # how the demo calls the API; it never leaves this process
        self._callers: dict[bytes, Caller] = {}
        self._keys: list[str] = []
        if settings.demo_password and not self.required:
            raise PapaganError("--demo-password would leave the API open to all. Set --api-key or --api-keys too.")
        if self.reload() == 0 and self.required:
            raise PapaganError(f"{settings.keys_file} holds no key.")

    def find(self, key: str) -> Caller | None:
        return self._callers.get(_digest(key))

    def passwords(self) -> list[str]:
        """What signs a visitor in to the demo."""
        return [self._settings.demo_password] if self._settings.demo_password else self._keys

    def reload(self) -> int:
        """Read the keys again and count them. If that fails, the old ones stay."""
        settings = self._settings
        entries = [(key, Grant(f"key-{n}")) for n, key in enumerate(dict.fromkeys(settings.api_keys), 1)]
        if settings.keys_file:
            entries += _read_file(settings.keys_file)
        grants: dict[str, Grant] = {}
        for key, grant in entries:
            if key in grants:
                raise PapaganError(f"The keys '{grants[key].name}' and '{grant.name}' are the same.")
            if key == settings.demo_password:
                raise PapaganError(f"--demo-password is the key '{grant.name}', so it would open the API too.")
            grants[key] = grant
        callers = {_digest(self.demo_key): self.demo}
        for key, grant in grants.items():
            caller = self.find(key) or Caller(grant)
            caller.grant = grant
            callers[_digest(key)] = caller
        self._callers, self._keys = callers, list(grants)
        return len(grants)


def checked_key(key: str, source: str) -> str:
    # HTTP drops the white space round a header's value, and a key read from a file often ends in a newline.
    key = key.strip()
    if not (key.isascii() and key.isprintable()):
        raise PapaganError(f"{source} travels in an HTTP header, so it can hold only printable ASCII characters.")
    return key


def _digest(key: str) -> bytes:
    """The time that a look-up by digest takes tells nothing of the key."""
    return hashlib.sha256(key.encode()).digest()


def _read_file(path: Path) -> list[tuple[str, Grant]]:
    try:
        entries = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise PapaganError(f'{path} is not TOML: {error}. Write each key as name = "key".') from None
    return [_read_entry(path, name, entry) for name, entry in entries.items()]


def _read_entry(path: Path, name: str, entry: Any) -> tuple[str, Grant]:
    if not _NAME.fullmatch(name) or name in (ANONYMOUS, DEMO):
        raise PapaganError(f"{path}: a name is up to 64 letters, digits and ._@-, and not {ANONYMOUS} or {DEMO}.")
    given = entry if isinstance(entry, dict) else {"key": entry}
    limits = {field.lower(): value for field, value in given.items()}
    key = limits.pop("key", None)
    if not isinstance(key, str) or not key.strip():
        raise PapaganError(f"{path}: '{name}' needs a key, in quotes.")
    for field, value in limits.items():
        if field not in _LIMITS:
            raise PapaganError(f"{path}: '{name}' has '{field}', but takes only key, {' and '.join(_LIMITS)}.")
        if type(value) is not int or value < 1:
            raise PapaganError(f"{path}: {field} of '{name}' must be a whole number above 0, with no quotes.")
    return checked_key(key, f"{path}: the key of '{name}'"), Grant(name, **limits)
