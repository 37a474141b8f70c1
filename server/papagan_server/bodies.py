"""From a request's bytes to a checked body, and the fields that the three generating APIs share."""

import json
import re
from collections.abc import Sequence
from dataclasses import fields
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import from_json

from papagan.api import Model
from papagan.engine.request import Request
from papagan.errors import RequestError
from papagan.sampling import Sampling
from papagan.tokenizer import mend_surrogates
from papagan_server import limits
from papagan_server.errors import quoted

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SAMPLING_FIELDS = [field.name for field in fields(Sampling)]


class Fields(BaseModel):
    """A JSON object in which null means absent, and fields that we do not know are passed over."""

    model_config = ConfigDict(allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        return {name: value for name, value in data.items() if value is not None} if isinstance(data, dict) else data


class Body(Fields):
    model: str = Field(default="", description="A served name, `papagan`, or absent.")


B = TypeVar("B", bound=Body)


def parse(raw: bytes, kind: type[B]) -> B:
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
        raise RequestError(f"The field {place} is required.", place, "missing_required_parameter")
    problem = "Input should be an object" if first["type"] == "model_type" else first["msg"]
    raise RequestError(f"Invalid {place}: {problem.removeprefix('Value error, ')}.", place, "invalid_value")


def refuse(param: str, reason: str) -> RequestError:
    """For a field whose promise this server cannot keep."""
    return RequestError(f"{param} is not supported: {reason}.", param, "unsupported_parameter")


def check_tool_choice(param: str, choice: Any) -> None:
    """Tools that the model may use are harmless: it answers in text. One that it must use is not."""
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        inner = choice.get("allowed_tools", choice)
        choice = inner.get("mode") if isinstance(inner, dict) else inner
    if choice not in (None, "auto", "none"):
        raise refuse(param, f"this model cannot call tools, so only 'auto' and 'none' work, not {quoted(choice)}")


class NamedSchema(Fields):
    schema_: dict[str, Any] | None = Field(default=None, alias="schema")


class Format(NamedSchema):
    """Chat puts the schema under `json_schema`; the Responses API puts it beside `type`."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str = Field(default="answer", max_length=256)
    json_schema: NamedSchema | None = None

    def as_json(self, param: str) -> str | None:
        """The schema that the output must fit, if any."""
        if self.type == "text":
            return None
        schema = (self.json_schema or self).schema_
        if schema is None and self.type == "json_schema":
            raise RequestError(f"{param} has the type json_schema but no schema.", param)
        if _deeper_than(schema, limits.SCHEMA_DEPTH):
            raise RequestError(f"The schema in {param} is nested more than {limits.SCHEMA_DEPTH} deep.", param)
        try:
            text = json.dumps({"type": "object"} if schema is None else schema, ensure_ascii=False, allow_nan=False)
        except ValueError:
            raise RequestError(f"The schema in {param} holds a number that is too large.", param) from None
        if len(text.encode()) > limits.SCHEMA_BYTES:
            raise RequestError(f"The schema in {param} is larger than {limits.SCHEMA_BYTES:,} bytes.", param)
        return text


def _deeper_than(value: Any, depth: int) -> bool:
    level = [value]
    for _ in range(depth):
        level = [
            child
            for node in level
            if isinstance(node, dict | list)
            for child in (node.values() if isinstance(node, dict) else node)
        ]
    return any(isinstance(node, dict | list) for node in level)


class StreamOptions(Fields):
    include_usage: bool = False
    continuous_usage_stats: bool = Field(default=False, description="Put the usage so far on every chunk.")


_Short = Annotated[str, Field(max_length=limits.STOP_CHARACTERS)]
_Stops = Annotated[list[_Short], Field(max_length=limits.STOPS, fail_fast=True)]


class GenerationBody(Body):
    """A sampling field that is absent takes the model's default. `Sampling` checks the ranges not given here."""

    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    top_k: int | None = Field(default=None, ge=-1, description="0 or -1 is off.")
    min_p: float | None = None
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    repetition_penalty: float | None = None
    dry_multiplier: float | None = None
    dry_base: float | None = None
    dry_allowed_length: int | None = None
    dry_sequence_breakers: list[_Short] | None = Field(default=None, fail_fast=True)
    logit_bias: dict[int, float] | None = Field(default=None, max_length=limits.LOGIT_BIASES, fail_fast=True)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64)
    stop: Annotated[
        _Stops,
        BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop, json_schema_input_type=_Short | _Stops),
    ] = []
    ignore_eos: bool = False

    def requests(self, model: Model, prompt: Sequence[int], count: int = 1, **settings: Any) -> list[Request]:
        """`count` answers to one prompt. `settings` are fields of `Request`."""
        settings |= {name: getattr(self, name) for name in _SAMPLING_FIELDS}
        settings |= {"stop": [stop for stop in self.stop if stop], "ignore_eos": self.ignore_eos}
        if self.top_k == -1:
            settings["top_k"] = 0
        if settings.get("max_tokens"):
            settings["max_tokens"] = min(settings["max_tokens"], model.info.context)
        return [model.request(prompt, choice=choice, **settings) for choice in range(count)]
