"""Scores in OpenAI's two shapes: the list of chat and responses, and the arrays of text completions."""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from papagan.engine.request import Result, Score
from papagan.tokenizer import Decoder, Tokenizer

_IMPOSSIBLE = -9999.0  # OpenAI's stand-in for minus infinity, which JSON cannot hold


class Placed(NamedTuple):
    score: Score
    offset: int  # of the token's first character in the text
    trimmed: bool  # its leading space is the tokenizer's dummy prefix, and not in the text


class Placer:
    """Gives out each score together with its text, which lags while it could still be a stop string."""

    def __init__(self, tokenizer: Tokenizer, *, continues: bool, offset: int = 0) -> None:
        self._bytes = tokenizer.token_bytes
        self._decoder = Decoder(tokenizer, continues=continues)
        self._trim = tokenizer.dummy_prefix and not continues
        self._decoded = self._sent = offset
        self._held: deque[Placed] = deque()

    def place(self, score: Score) -> Placed:
        placed = Placed(score, self._decoded, self._trim)
        self._trim = self._trim and not self._bytes[score.token]
        self._decoded += len(self._decoder.push(score.token))
        return placed

    def release(self, gained: Result, keep_ends: frozenset[int] = frozenset()) -> list[Placed]:
        """A stop string's tokens are left out, and so is the end token unless it is in `keep_ends`."""
        held = self._held
        held.extend(map(self.place, gained.scores))
        self._sent += len(gained.text)
        everything = gained.finish == "length" or (gained.finish and held and held[-1].score.token in keep_ends)
        released = []
        while held and (everything or held[0].offset < self._sent):
            released.append(held.popleft())
        return released


def token_text(tokenizer: Tokenizer, token: int, trimmed: bool = False) -> str:
    """A control token shows its spelling, and part of a character shows as `bytes:\\xf0\\x9f`."""
    if not tokenizer.token_bytes[token]:
        return tokenizer.pieces[token]
    data = _token_bytes(tokenizer, token, trimmed)
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


def _token_bytes(tokenizer: Tokenizer, token: int, trimmed: bool) -> bytes:
    return tokenizer.token_bytes[token].removeprefix(b" " if trimmed else b"")


def as_list(tokenizer: Tokenizer, scores: Iterable[Placed]) -> list[dict[str, Any]]:
    def entry(token: int, logprob: float, trimmed: bool) -> dict[str, Any]:
        return {
            "token": token_text(tokenizer, token, trimmed),
            "logprob": max(_IMPOSSIBLE, logprob),
            "bytes": list(_token_bytes(tokenizer, token, trimmed)),
        }

    return [
        entry(score.token, score.logprob, trimmed) | {"top_logprobs": [entry(*top, trimmed) for top in score.top]}
        for score, _, trimmed in scores
    ]


def as_arrays(tokenizer: Tokenizer, scores: Iterable[Placed]) -> dict[str, list[Any]]:
    arrays: dict[str, list[Any]] = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
    for score, offset, trimmed in scores:
        top: dict[str, float] = {}
        for token, logprob in (*score.top, (score.token, score.logprob)):
            # Two tokens can read the same; the likelier comes first and stays.
            top.setdefault(token_text(tokenizer, token, trimmed), max(_IMPOSSIBLE, logprob))
        arrays["tokens"].append(token_text(tokenizer, score.token, trimmed))
        arrays["token_logprobs"].append(max(_IMPOSSIBLE, score.logprob))
        arrays["top_logprobs"].append(top)
        arrays["text_offset"].append(offset)
    return arrays
