"""Constraints as llguidance's grammars, and our tokenizers as its vocabularies."""

import json
from functools import lru_cache

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper, grammar_from

from papagan.engine.constraint import Constraint
from papagan.errors import RequestError
from papagan.tokenizer import Tokenizer

# A lexer's state takes 1 to 2 kB, and every choice of a request has its own lexer.
LIMITS = LLParserLimits(max_lexer_states=50_000, verbose_errors=False)
NAMES = {
    "json": "JSON schema",
    "regex": "regular expression",
    "choice": "choice",
    "grammar": "grammar",
    "llguidance": "format of the answer or of its tools",
}
# llguidance would otherwise parse all the text that a grammar forces, however long, before it gives a mask.
_OPTIONS = '%llguidance {"no_forcing": true}\n'


@lru_cache(maxsize=32)
def as_llguidance(constraint: Constraint) -> str:
    try:
        return grammar_from(constraint.kind, constraint.text)
    except ValueError as error:
        raise cannot_enforce(constraint, str(error)) from None


def grammar_text(constraint: Constraint) -> str:
    """What a matcher compiles: the constraint's grammars, under one that holds our options."""
    text = as_llguidance(constraint)
    first, *others = json.loads(text)["grammars"] if text.startswith("{") else [{"lark_grammar": text}]
    name = first.get("name") or "whole"
    return json.dumps({"grammars": [{"lark_grammar": f"{_OPTIONS}start: @{name}"}, first | {"name": name}, *others]})


@lru_cache(maxsize=32)
def validate(constraint: Constraint, tokenizer: Tokenizer, end_ids: frozenset[int]) -> None:
    vocabulary = grammar_vocabulary(tokenizer, end_ids)
    problem = LLMatcher.validate_grammar(grammar_text(constraint), vocabulary, limits=LIMITS)
    if problem:
        raise cannot_enforce(constraint, problem)


def cannot_enforce(constraint: Constraint, problem: str) -> RequestError:
    return RequestError(f"The {NAMES[constraint.kind]} cannot be enforced: {problem[:500]}", "constraint")


@lru_cache(maxsize=16)
def grammar_vocabulary(tokenizer: Tokenizer, end_ids: frozenset[int]) -> LLTokenizer:
    ends = sorted(end_ids)
    if not ends:
        raise RequestError("This model has no end token, so its output cannot be constrained.", "constraint")
    return LLTokenizer(TokenizerWrapper(_Vocabulary(tokenizer, ends[0])), eos_token=ends)


class _Vocabulary:
    """Our tokenizer in the shape that llguidance reads."""

    def __init__(self, tokenizer: Tokenizer, eos: int) -> None:
        self._tokenizer = tokenizer
        self.eos_token_id, self.bos_token_id = eos, None
        self.special_token_ids = [token for token, data in enumerate(tokenizer.token_bytes) if not data]
        self.tokens = [data or b"<[%d]>" % token for token, data in enumerate(tokenizer.token_bytes)]

    def __call__(self, data: bytes) -> list[int]:
        return self._tokenizer.encode(data.decode(errors="replace"))
