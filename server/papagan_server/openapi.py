"""`/openapi.json`. Routes read their own bodies, off the event loop, so FastAPI must be told what they take."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

_REFERENCE = "#/components/schemas/{model}"
_bodies: list[type[BaseModel]] = []


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorReply(BaseModel):
    error: ErrorDetail


def takes(body: type[BaseModel], *, streams: bool = False) -> dict[str, Any]:
    """A route's `openapi_extra`."""
    _bodies.append(body)
    schema = {"$ref": _REFERENCE.format(model=body.__name__)}
    stream: dict[str, Any] = {"responses": {"200": {"content": {"text/event-stream": {}}}}} if streams else {}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}} | stream


def describe_bodies(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        _, schemas = models_json_schema([(body, "validation") for body in _bodies], ref_template=_REFERENCE)
        document["components"]["schemas"] |= schemas["$defs"]
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"key": []}, {}]}

    app.openapi = openapi  # type: ignore[method-assign]
