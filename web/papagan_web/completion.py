"""Scored tokens, as the Completion tab shows them."""

import codecs
import math
from typing import Any

from papagan_web.view import composed, spelled, token_bytes

ALTERNATIVES = 5


class TokenGrouper:
    """Joins the tokens that share a character into one, with their joint probability.

    A token's kind is `text`, `bytes` for part of a character, or `control`, whose spelling is not part of the text.
    """

    def __init__(self, prompt: str, controls: set[str]) -> None:
        self._controls = controls
        self._prompt_left = len(composed(prompt))
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._text = ""
        self._held: list[tuple[float | None, dict[str, float] | None]] = []

    def add(self, token: str, logprob: float | None, top: dict[str, float] | None) -> list[dict[str, Any]]:
        """The groups that this token completes."""
        if token in self._controls:
            if logprob is None:  # BOS
                return []
            return [*self.flush(), self._group(token, "control", [(logprob, top)])]
        self._text += self._utf8.decode(token_bytes(token))
        self._held.append((logprob, top))
        unfinished_bytes, _ = self._utf8.getstate()
        return [] if unfinished_bytes else self.flush()

    def flush(self) -> list[dict[str, Any]]:
        """What is held, even if it ends inside a character."""
        text = self._text + self._utf8.decode(b"", final=True)
        groups = [self._group(text, "text", self._held)] if text else []
        self._prompt_left -= len(text)
        self._text, self._held = "", []
        return groups

    def _group(
        self, text: str, kind: str, scores: list[tuple[float | None, dict[str, float] | None]]
    ) -> dict[str, Any]:
        known = [logprob for logprob, _ in scores if logprob is not None]
        likeliest = sorted((scores[0][1] or {}).items(), key=lambda item: -item[1])[:ALTERNATIVES]
        return {
            "text": text,
            "kind": kind,
            "chance": _chance(sum(known)) if len(known) == len(scores) else None,
            "given": self._prompt_left > 0,
            "others": [self._alternative(token, logprob) for token, logprob in likeliest],
        }

    def _alternative(self, token: str, logprob: float) -> dict[str, Any]:
        text, whole = spelled(token)
        kind = "text" if whole else "bytes"
        return {"text": text, "kind": "control" if token in self._controls else kind, "chance": _chance(logprob)}


def _chance(logprob: float) -> float:
    return round(math.exp(logprob), 6)
