"""JSON schemas as pydantic and zod write them, turned into those that llguidance enforces.

Each change keeps the schema's meaning or narrows it, so an answer fits the schema that was sent.
"""

import json
import math
import re
from collections.abc import Iterator
from itertools import accumulate, combinations, permutations
from typing import Any

from papagan.errors import RequestError
from papagan.text.tools import JSON_LAYOUT

MAX_SET_VALUES = 1024  # the arrays that one `uniqueItems` is spelt out as
_MAX_SPELT_BYTES = 2**19  # all of them together

_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "additionalItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_ENFORCED_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri")
_BASE64 = "^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
_UUID = "^[0-9a-f]{8}-[0-9a-f]{4}-%d[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$"
_FORMAT_PATTERNS = {"base64": _BASE64} | {f"uuid{version}": _UUID % version for version in range(1, 9)}
_LOOKAROUND = re.compile(r"\(\?<?[=!]|\\[bB]")
# These say no more than the formats that zod puts beside them.
_ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)"
_ZOD_DURATION = r"^P(?:(\d+W)|(?!.*W)"
_LARGEST_BOUND = 2**53 - 1


def adapt_schema(schema: Any, *, lenient: bool = False) -> dict[str, Any]:
    """Changes `schema` in place. `lenient` leaves out what cannot be enforced, which is otherwise refused."""
    if schema is True:
        schema = {}
    if not isinstance(schema, dict):
        raise RequestError("A JSON schema is an object.", "constraint")
    spelt = 0
    for node in list(_subschemas(schema)):
        _adapt_alternatives(node)
        _adapt_string(node, lenient)
        _adapt_bounds(node)
        _adapt_property_names(node, schema)
        if node.pop("uniqueItems", False) is True and node.get("maxItems") not in (0, 1):
            arrays = _unique_arrays(node, schema) if spelt <= _MAX_SPELT_BYTES else []
            spelt += len(json.dumps(arrays))
            if arrays and spelt <= _MAX_SPELT_BYTES:
                for key in ("items", "minItems", "maxItems"):
                    node.pop(key, None)
                node["enum"] = arrays
            elif not lenient:
                raise RequestError(
                    "uniqueItems can be enforced only for items from a short list, such as an enum of up to 10 values. "
                    "Ask for a plain list, and drop its repeats afterwards.",
                    "constraint",
                )
    schema["x-guidance"] = JSON_LAYOUT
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


def _subschemas(node: Any) -> Iterator[dict[str, Any]]:
    """Parents first."""
    if isinstance(node, list):
        for child in node:
            yield from _subschemas(child)
    elif isinstance(node, dict):
        yield node
        yield from _subschemas([node.get(key) for key in _SCHEMAS])
        yield from _subschemas([list(node[key].values()) for key in _SCHEMA_MAPS if isinstance(node.get(key), dict)])


def _resolved(node: Any, root: dict[str, Any]) -> dict[str, Any]:
    """What a schema that is only a local `$ref` points to."""
    if not isinstance(node, dict):
        return {}
    reference = node.get("$ref")
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return node
    target: Any = root
    for key in reference.split("/")[1:]:
        target = target.get(key) if isinstance(target, dict) else None
    return target if isinstance(target, dict) else node


def _looks_around(node: Any) -> bool:
    pattern = node.get("pattern") if isinstance(node, dict) else None
    return isinstance(pattern, str) and _LOOKAROUND.search(re.sub(r"\\[^bB]", "", pattern)) is not None


def _adapt_alternatives(node: dict[str, Any]) -> None:
    discriminator = node.get("discriminator")
    tag = discriminator.get("propertyName") if isinstance(discriminator, dict) else None
    if isinstance(tag, str) and "oneOf" in node and not {"anyOf", "required"} & node.keys():
        # With its tag written, an object fits one alternative at most.
        node["anyOf"], node["required"] = node.pop("oneOf"), [tag]
    if isinstance(node.get("anyOf"), list):
        # zod's optional value has a branch that nothing fits, and pydantic's decimal a string that looks ahead.
        plain = [
            each for each in node["anyOf"] if each != {"not": {}} and not (_looks_around(each) and "format" not in each)
        ]
        if any(each != {"type": "null"} for each in plain):
            node["anyOf"] = plain


def _adapt_string(node: dict[str, Any], lenient: bool) -> None:
    name, pattern = node.get("format"), node.get("pattern")
    if isinstance(pattern, str):
        if name == "email" and pattern.startswith(_ZOD_EMAIL):
            node["pattern"] = "^" + pattern.removeprefix(_ZOD_EMAIL)
        if (name == "duration" and pattern.startswith(_ZOD_DURATION)) or (lenient and _looks_around(node)):
            del node["pattern"]
    if isinstance(name, str) and name not in _ENFORCED_FORMATS:
        del node["format"]  # in JSON Schema, an unknown format is only a remark
        if name in _FORMAT_PATTERNS:
            node.setdefault("pattern", _FORMAT_PATTERNS[name])


def _adapt_bounds(node: dict[str, Any]) -> None:
    """zod states the limits of a 64-bit float, for which llguidance can build no pattern."""
    for key, sign in (("minimum", -1), ("maximum", 1)):
        if isinstance(node.get(key), int | float) and sign * node[key] > 2**64:
            node[key] = sign * _LARGEST_BOUND


def _adapt_property_names(node: dict[str, Any], root: dict[str, Any]) -> None:
    if "propertyNames" not in node:
        return
    names = _resolved(node["propertyNames"], root)
    rules = names.keys() - {"type", "title", "description", "$schema"}
    values = node.get("additionalProperties", True)
    is_map = not {"properties", "patternProperties"} & node.keys()
    if is_map and rules == {"enum"} and isinstance(names["enum"], list):
        # A reference keeps the schema's size from multiplying.
        definitions = root.setdefault("$defs", {})
        if not isinstance(definitions, dict):
            return
        key = f"values-{len(definitions)}"
        definitions[key] = values
        node["properties"] = {name: {"$ref": f"#/$defs/{key}"} for name in names["enum"] if isinstance(name, str)}
        node["additionalProperties"] = False
    elif is_map and rules == {"pattern"} and isinstance(names["pattern"], str):
        node |= {"patternProperties": {names["pattern"]: values}, "additionalProperties": False}
    elif rules:
        return
    del node["propertyNames"]


def _unique_arrays(node: dict[str, Any], root: dict[str, Any]) -> list[list[Any]]:
    """Every array of distinct items: in any order if they are few enough, else in the order of the list, else none."""
    values = _values(_resolved(node.get("items"), root))
    least, most = node.get("minItems", 0), node.get("maxItems", len(values))
    if not values or {"prefixItems", "enum"} & node.keys() or not isinstance(least, int) or not isinstance(most, int):
        return []
    sizes = range(max(0, least), min(most, len(values)) + 1)
    for count, arrange in ((math.perm, permutations), (math.comb, combinations)):
        totals = accumulate(count(len(values), size) for size in sizes)
        if all(total <= MAX_SET_VALUES for total in totals):
            return [list(items) for size in sizes for items in arrange(values, size)]
    return []


def _values(items: dict[str, Any]) -> list[Any]:
    rules = items.keys() - {"type", "title", "description"}
    if rules == {"enum"} and isinstance(items["enum"], list) and len(json.dumps(items["enum"])) <= 4096:
        return list({json.dumps(value, sort_keys=True): value for value in items["enum"]}.values())
    if not rules and items.get("type") == "boolean":
        return [True, False]
    low, high = items.get("minimum"), items.get("maximum")
    if rules == {"minimum", "maximum"} and items.get("type") == "integer" and type(low) is type(high) is int:
        return list(range(low, high + 1)) if high - low < MAX_SET_VALUES else []
    return []
