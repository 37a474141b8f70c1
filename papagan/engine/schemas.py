"""JSON schemas as pydantic and zod write them, turned into those that llguidance enforces."""

from collections.abc import Iterator
from typing import Any

from papagan.errors import RequestError

# With free white space, a weak model can write nothing else until it runs out of tokens.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_DATA = ("const", "enum", "default", "examples", "example", "required")


def adapt_schema(schema: Any) -> dict[str, Any]:
    """Changes `schema` in place."""
    if schema is True:
        schema = {}
    if not isinstance(schema, dict):
        raise RequestError("A JSON schema is an object.", "constraint")
    schema["x-guidance"] = _LAYOUT
    return schema


def patterns_of(value: Any) -> Iterator[str]:
    """Every regular expression, wherever it lies: a `$ref` can point anywhere."""
    if isinstance(value, dict):
        if isinstance(value.get("pattern"), str):
            yield value["pattern"]
        if isinstance(value.get("patternProperties"), dict):
            yield from value["patternProperties"]
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            yield from patterns_of(child)
