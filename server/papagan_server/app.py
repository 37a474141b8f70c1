"""Puts the routes, the demo and the layers round them together."""

from collections import defaultdict
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from papagan_server.conversation import DROPPED_HEADER
from papagan_server.demo import Demo
from papagan_server.errors import ApiError, handle_errors, quoted
from papagan_server.guard import Guard, StripRootPath
from papagan_server.keys import RATE_LIMIT_HEADERS
from papagan_server.openapi import ErrorReply, describe_bodies
from papagan_server.protocols import anthropic, chat, completions, encoders, responses, status, tokens
from papagan_server.request_log import RequestLog
from papagan_server.service import Service


class _Unserved:
    """Answers where an API client has gone astray, so that it never gets the demo's HTML."""

    def __init__(self, methods: set[str] | None = None) -> None:
        self._allowed = ", ".join(sorted(methods or ()))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = quoted(scope["path"])
        if self._allowed:
            raise ApiError(405, f"{path} takes {self._allowed}.", headers={"Allow": self._allowed})
        raise ApiError(
            404,
            f"There is no {path}. This server has /v1/chat/completions, /v1/completions, /v1/responses, /v1/messages, "
            "/v1/embeddings, /v1/rerank and /v1/models. An OpenAI client's base URL ends in /v1, and an Anthropic "
            "client's does not.",
            code="unknown_url",
        )


def build_app(service: Service, own_url: str) -> ASGIApp:
    """`own_url` is where this process reaches itself: the demo is a client like any other."""
    settings = service.settings
    demo = Demo(service, own_url) if settings.web else None
    api = FastAPI(
        title="Papağan",
        version=version("papagan"),
        servers=[{"url": settings.root_path}] if settings.root_path else None,
        responses={"4XX": {"model": ErrorReply}, "5XX": {"model": ErrorReply}},
        docs_url=None,  # both pages would fetch scripts from other hosts
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        lifespan=demo.lifespan if demo else None,
    )
    api.state.service = service
    handle_errors(api)
    describe_bodies(api)
    methods: dict[str, set[str]] = defaultdict(set)
    for module in (chat, completions, responses, anthropic, encoders, tokens, status):
        api.include_router(module.router)
        for route in module.router.routes:
            if isinstance(route, APIRoute):
                methods[route.path] |= route.methods or set()
    for path, allowed in methods.items():
        api.router.add_route(path, _Unserved(allowed), include_in_schema=False)  # type: ignore[arg-type]
    strays = ["/v1", "/v1/{rest:path}", "/chat/completions", "/completions", "/responses", "/embeddings", "/models"]
    for path in strays if demo else ["/{rest:path}"]:
        api.router.add_route(path, _Unserved(), include_in_schema=False)  # type: ignore[arg-type]
    if demo:
        api.mount("/", demo)

    app: ASGIApp = Guard(api, settings, service.keys)
    if settings.allow_origins:
        app = CORSMiddleware(
            app,
            allow_origins=settings.allow_origins,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=["X-Request-Id", "Retry-After", DROPPED_HEADER, *RATE_LIMIT_HEADERS],
        )
    app = RequestLog(app, service, set(methods))
    return StripRootPath(app, settings.root_path) if settings.root_path else app
