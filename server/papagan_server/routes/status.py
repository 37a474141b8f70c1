"""What is served, and how it is doing."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client.exposition import choose_encoder

from papagan.checkpoint.locate import MINI
from papagan.formats.assets import DEFAULT_FIELDS
from papagan_server.service import Service, service_of

router = APIRouter()


@router.head("/health", include_in_schema=False)
@router.get("/health")
async def health(request: Request) -> Response:
    """200 when ready; 503 while loading, stopping or failed."""
    service = service_of(request)
    info, status = service.model and service.model.info, service.status
    body: dict[str, object] = {"status": status, "model": service.names[0]}
    body |= {name: info and getattr(info, name) for name in ("backend", "device", "dtype", "kernels")}
    return JSONResponse(body, 200 if status == "ready" else 503)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(service_of(request).metrics.registry), media_type=media_type)


@router.get("/v1/models")
async def list_models(request: Request) -> dict[str, Any]:
    """The model, once for each of its served names."""
    service = service_of(request)
    return {"object": "list", "data": [_card(service, name) for name in service.names]}


@router.get("/v1/models/{name:path}")
async def retrieve_model(request: Request, name: str) -> dict[str, Any]:
    """The model, by any name that it answers to."""
    service = service_of(request)
    service.check_name(name)
    return _card(service, name if name in service.names else service.names[0])


def _card(service: Service, name: str) -> dict[str, Any]:
    model = service.ready_model()
    return {
        "id": name,
        "object": "model",
        "created": service.started,
        "owned_by": "papagan",
        "context_length": model.info.context,
        "chat": model.assets.template is not None,
        "demonstration": model.path == MINI,
        "parameters": model.info.parameters,
        "weight_bytes": model.info.weight_bytes,
        "defaults": {field: getattr(model.assets.defaults, field) for field in DEFAULT_FIELDS},
    }
