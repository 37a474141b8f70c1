"""From a request's bytes to a checked body."""

import json
import re
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import from_json

from papagan.errors import RequestError
from papagan.tokenizer import mend_surrogates

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class Fields(BaseModel):
    """A JSON object in which null means absent, and fields that we do not know are passed over."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)  # building them all would slow the start

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        return {name: value for name, value in data.items() if value is not None} if isinstance(data, dict) else data


class Body(Fields):
    model: str = Field(default="", description="A served name, `papagan`, or absent.")


B = TypeVar("B", bound=Body)


def parse(raw: bytes | bytearray, kind: type[B]) -> B:
    """Whatever the Content-Type says: `curl -d` calls JSON a form."""
    try:
        text = raw.decode("utf-8-sig")
        if _SURROGATE.search(text):  # refusing half a pair would fail every later turn of that conversation
            text = mend_surrogates(json.dumps(json.loads(text), ensure_ascii=False))
        data = from_json(text, allow_inf_nan=False)
    except UnicodeDecodeError as error:
        raise RequestError(f"The body is not UTF-8 (see byte {error.start}).", code="invalid_json") from None
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The body is not valid JSON: {error}.", code="invalid_json") from None
    if not isinstance(data, dict):
        raise RequestError("The body must be a JSON object.", code="invalid_json")
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:40]}" for step in first["loc"]).lstrip(".")
    if first["type"] == "missing":
        raise missing(place)
    problem = "Input should be an object" if first["type"] == "model_type" else first["msg"]
    raise RequestError(f"Invalid {place}: {problem.removeprefix('Value error, ')}.", place, "invalid_value")


def refuse(param: str, reason: str) -> RequestError:
    """For a field whose promise this server cannot keep."""
    return RequestError(f"{param} is not supported: {reason}.", param, "unsupported_parameter")


def missing(place: str) -> RequestError:
    return RequestError(f"The field {place} is required.", place, "missing_required_parameter")
