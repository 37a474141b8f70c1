"""What is served, and how it is doing."""

from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client.exposition import choose_encoder

from papagan.api import Model
from papagan.checkpoint.locate import MINI
from papagan.formats.assets import DEFAULT_FIELDS
from papagan_server.catalog import Served
from papagan_server.service import service_of

router = APIRouter()

_RUNTIME = ("backend", "device", "dtype", "kernels")


@router.head("/health", include_in_schema=False)
@router.get("/health")
async def health(request: Request) -> Response:
    """200 when ready; 503 while loading, stopping or failed."""
    service = service_of(request)
    catalog, status = service.catalog, service.status
    models = [{"id": each.name} | _runtime(each) for each in catalog.served.values() if not each.alias_of]
    first = models[0] if models else {}
    body = {"status": status, "model": service.settings.models[0].names[0]}
    details = {"error": catalog.problem, "download": catalog.download and asdict(catalog.download), "models": models}
    if service.keys.required:  # anyone may read this, and an adapter's name can be a customer's
        del details["models"]
    runtime = {name: first.get(name) for name in _RUNTIME}
    return JSONResponse(body | runtime | details, 200 if status == "ready" else 503)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(service_of(request).metrics.registry), media_type=media_type)


@router.get("/v1/models")
async def list_models(request: Request) -> Response:
    """Each model and adapter, once for each of its names."""
    service = service_of(request)
    service.check_ready()
    cards = [_card(served, service.started) for served in service.catalog.served.values()]
    return JSONResponse({"object": "list", "data": cards})


@router.get("/v1/models/{name:path}")
async def retrieve_model(request: Request, name: str) -> Response:
    """A model, by any name that it answers to."""
    service = service_of(request)
    return JSONResponse(_card(service.find(name, "any"), service.started))


def _runtime(served: Served) -> dict[str, Any]:
    if not isinstance(served.model, Model):
        return dict.fromkeys(_RUNTIME) | {"backend": served.model.backend}
    return {name: getattr(served.model.info, name) for name in _RUNTIME}


def _card(served: Served, created: int) -> dict[str, Any]:
    model = served.model
    card = {"id": served.name, "object": "model", "created": created, "owned_by": "papagan", "kind": served.kind}
    card |= {"parent": served.parent, "alias_of": served.alias_of, "chat": served.kind == "chat"} | _runtime(served)
    if not isinstance(model, Model):
        return card | {
            "context_length": model.max_tokens,
            "parameters": model.parameters,
            "weight_bytes": model.weight_bytes,
            "dimensions": model.dimensions,
            "prompts": model.prompts,
        }
    return card | {
        "context_length": model.info.context,
        "parameters": model.info.parameters,
        "weight_bytes": model.info.weight_bytes,
        "demonstration": model.path == MINI,
        "defaults": {field: getattr(served.assets.defaults, field) for field in DEFAULT_FIELDS},
    }
