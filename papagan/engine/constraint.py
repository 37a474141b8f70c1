"""What an answer must look like, as plain data, and the limits within which that compiles quickly."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from papagan.engine.schemas import adapt_schema, patterns_of
from papagan.errors import RequestError

MAX_BYTES = 65_536
MAX_DEPTH = 64
MAX_LABELS = 1024
MAX_PATTERN_CHARACTERS = 16_384  # all the distinct regular expressions together
MAX_CASELESS_CLASSES = 32  # folding the case of one wide class takes 10 ms, which nothing can interrupt

_CASELESS = re.compile(r"\?[a-zA-Z]*i[a-zA-Z-]*[:)]")
_CLASS = re.compile(r"\[|\\[pP]|&&|--|~~")  # each operation on classes makes another
_LARK_CASELESS = re.compile(r"/[a-z]*i[a-z]*(?![\w/\"])")


@dataclass(frozen=True)
class Constraint:
    """Make one with `json`, `regex`, `choice` or `grammar`, which raise `RequestError` past the limits."""

    kind: Literal["json", "regex", "choice", "grammar", "llguidance"]  # the last is a whole reply, with its calls
    text: str  # a choice's is the JSON list of its labels

    @classmethod
    def json(cls, schema: Mapping[str, Any] | str | bool) -> Self:
        return cls("json", json.dumps(checked_schema(schema), ensure_ascii=False))

    @classmethod
    def regex(cls, pattern: str) -> Self:
        _check_size(pattern, "regular expression")
        check_patterns([pattern])
        return cls("regex", pattern)

    @classmethod
    def choice(cls, labels: Sequence[str]) -> Self:
        if isinstance(labels, str) or not labels or not all(isinstance(label, str) and label for label in labels):
            raise RequestError("A choice is a list of one or more labels, none of them empty.", "constraint")
        if len(labels) > MAX_LABELS:
            raise RequestError(f"A choice has at most {MAX_LABELS:,} labels.", "constraint")
        text = json.dumps(list(dict.fromkeys(labels)), ensure_ascii=False)
        _check_size(text, "choice")
        return cls("choice", text)

    @classmethod
    def grammar(cls, source: str) -> Self:
        """In Lark's syntax as llguidance reads it, or in GBNF."""
        _check_size(source, "grammar")
        # A schema within the grammar can spell its patterns with JSON's escapes.
        plain = re.sub(r"\\u00([2-7][0-9a-fA-F])", lambda match: chr(int(match[1], 16)), source)
        if _CASELESS.search(plain) or _LARK_CASELESS.search(plain):
            _check_caseless([plain])
        return cls("grammar", source)

    @property
    def labels(self) -> list[str]:
        return json.loads(self.text) if self.kind == "choice" else []


def checked_schema(schema: Mapping[str, Any] | str | bool, *, lenient: bool = False) -> dict[str, Any]:
    """The JSON schema as llguidance should read it."""
    try:
        value = json.loads(schema) if isinstance(schema, str) else schema
        _check_depth(value)
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except RecursionError:
        raise RequestError(f"The schema is nested more than {MAX_DEPTH} deep.", "constraint") from None
    except (TypeError, ValueError) as error:
        raise RequestError(f"The schema is not valid JSON: {error}.", "constraint") from None
    _check_size(text, "schema")
    adapted = adapt_schema(json.loads(text), lenient=lenient)
    check_patterns(patterns_of(adapted))
    return adapted


def check_patterns(patterns: Iterable[str]) -> None:
    patterns = list(patterns)
    if sum(map(len, set(patterns))) > MAX_PATTERN_CHARACTERS:
        raise RequestError(f"Regular expressions may have {MAX_PATTERN_CHARACTERS:,} characters in all.", "constraint")
    _check_caseless(pattern for pattern in patterns if _CASELESS.search(pattern))


def _check_caseless(patterns: Iterable[str]) -> None:
    if sum(len(_CLASS.findall(pattern)) for pattern in patterns) > MAX_CASELESS_CLASSES:
        raise RequestError(
            f"Patterns that ignore case may have {MAX_CASELESS_CLASSES} character classes in all. "
            "Drop the flag and write both cases, as in [a-zA-Z].",
            "constraint",
        )


def _check_size(text: str, name: str) -> None:
    if not isinstance(text, str):
        raise RequestError(f"A {name} is text, not {type(text).__name__}.", "constraint")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise RequestError(f"The {name} holds half of a surrogate pair.", "constraint") from None
    if size > MAX_BYTES:
        raise RequestError(f"The {name} is larger than {MAX_BYTES:,} bytes.", "constraint")


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [
            node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list)
        ]
        if not containers:
            return
        level = [child for container in containers for child in container]
    raise RecursionError
