"""Mounts the demo on a server."""

import warnings

import gradio as gr
from fastapi import FastAPI

from papagan_web.client import Api
from papagan_web.gate import Gate
from papagan_web.login import Login, Passwords
from papagan_web.page import THEME, build
from papagan_web.routes import Routes
from papagan_web.view import asset, parts


def mount(
    app: FastAPI, *, api_url: str, api_key: str | None = None, passwords: Passwords | None = None, root_path: str = ""
) -> None:
    """Serve the demo at `/`. Call this last: it takes every path that `app` has not.

    The demo calls the API with `api_key`. Visitors sign in with one of `passwords()`; with None the page is open.
    """
    root_path = root_path.rstrip("/")
    login = Login(passwords, root_path) if passwords else None

    # Gradio gets an application of its own, whose lifespan never runs. That would start its queue, which the page
    # does not use and which wakes the API's event loop 1,000 times a second.
    gradio = FastAPI(openapi_url=None)
    warnings.filterwarnings("ignore", "SSR mode is not supported")  # said even when it is off
    gr.mount_gradio_app(
        gradio,
        build(can_sign_out=login is not None),
        path="/",
        root_path=root_path or None,
        theme=THEME,
        css=asset("style.css"),
        head=str(parts.icon()),
        footer_links=[],
        show_error=False,
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
        mcp_server=False,
        pwa=False,
    )
    app.mount("/", Gate(gradio, Routes(Api(api_url, api_key)).router, login))
