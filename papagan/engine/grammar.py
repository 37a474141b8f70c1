"""Output that fits a JSON schema, enforced token by token with llguidance. Checking a schema needs no torch."""

from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from papagan.errors import RequestError
from papagan.tokenizer import Tokenizer

if TYPE_CHECKING:
    from llguidance._lib import JsonCompileOptions
    from torch import Tensor

# With free white space, a weak model can write nothing else until it runs out of tokens.
_LAYOUT: "JsonCompileOptions" = {
    "whitespace_flexible": False,
    "whitespace_pattern": None,
    "item_separator": ", ",
    "key_separator": ": ",
}
_LIMITS = LLParserLimits(verbose_errors=False)


@lru_cache(maxsize=32)
def compile_schema(schema: str) -> str:
    try:
        grammar = LLMatcher.grammar_from_json_schema(schema, overrides=_LAYOUT)
        problem = LLMatcher.validate_grammar(grammar, limits=_LIMITS)
    except ValueError as error:
        problem = str(error)
    if problem:
        raise RequestError(f"The JSON schema cannot be enforced: {problem[:500]}", "response_format")
    return grammar


def grammar_vocabulary(tokenizer: Tokenizer, end_ids: Iterable[int]) -> LLTokenizer:
    ends = sorted(end_ids)
    if not ends:
        raise RequestError("This model has no end token, so its output cannot follow a schema.", "response_format")
    return LLTokenizer(TokenizerWrapper(_Vocabulary(tokenizer, ends[0])), eos_token=ends)


class _Vocabulary:
    """Our tokenizer in the shape that llguidance reads."""

    def __init__(self, tokenizer: Tokenizer, eos: int) -> None:
        self._tokenizer = tokenizer
        self._ids = {data: token for token, data in enumerate(tokenizer.token_bytes) if data}
        self.eos_token_id, self.bos_token_id = eos, None
        self.special_token_ids = [token for token, data in enumerate(tokenizer.token_bytes) if not data]
        self.tokens = [data or b"<[%d]>" % token for token, data in enumerate(tokenizer.token_bytes)]

    def __call__(self, data: bytes) -> list[int]:
        """Tokens for text that the schema forces. They must spell it exactly: no dummy prefix, no normalising."""
        ids = self._tokenizer.encode(data.decode(errors="replace"))
        if b"".join(self._tokenizer.token_bytes[token] for token in ids) == data:
            return ids
        ids = []
        while size := next((n for n in range(min(len(data), 32), 0, -1) if data[:n] in self._ids), 0):
            ids.append(self._ids[data[:size]])
            data = data[size:]
        return ids


class Grammar:
    def __init__(self, vocabulary: LLTokenizer, schema: str) -> None:
        self._matcher = LLMatcher(vocabulary, compile_schema(schema), log_level=0, limits=_LIMITS)
        self._check()

    @property
    def complete(self) -> bool:
        return self._matcher.is_stopped()

    def apply(self, logits: "Tensor") -> None:
        import torch

        allowed = np.unpackbits(np.frombuffer(self._matcher.compute_bitmask(), np.uint8), bitorder="little")
        logits.masked_fill_(torch.from_numpy(allowed[: len(logits)] == 0).to(logits.device), -torch.inf)

    def observe(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            problem = self._matcher.get_error()[:500]
            raise RequestError(f"The JSON schema could not be followed: {problem}", "response_format")
