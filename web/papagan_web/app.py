"""Gradio, set up to share a process with a busy API."""

import sys
import warnings
from typing import cast

import gradio as gr
from fastapi import FastAPI
from starlette.routing import Mount

from papagan_web.client import Api
from papagan_web.gate import Gate
from papagan_web.login import Login
from papagan_web.page import THEME, build
from papagan_web.view import asset, parts

MAX_RUNNING = 256  # answers written at once; as many again may wait


def mount(app: FastAPI, *, api_url: str, api_key: str | None = None, root_path: str = "") -> None:
    """Serve the demo at `/`. Call this last: it takes every path that `app` has not."""
    root_path = root_path.rstrip("/")
    demo = build(Api(api_url, api_key))
    demo.max_threads = MAX_RUNNING  # also Gradio's cap on running events, threads or not
    demo.state_session_capacity = 2 * MAX_RUNNING  # conversations live in the browser, so eviction loses nothing
    demo.queue(default_concurrency_limit=None, max_size=MAX_RUNNING, api_open=False)
    # Left alone, the queue wakes the API's event loop 1,000 times a second and runs pandas after every event.
    demo._queue.sleep_when_free = 0.02
    demo._queue.progress_update_sleep_when_free = 1
    demo._queue.ANAYLTICS_CACHE_FREQUENCY = sys.maxsize
    demo._queue.ANALYTICS_MAX_EVENTS = 1

    warnings.filterwarnings("ignore", "SSR mode is not supported")  # said even when it is off
    gr.mount_gradio_app(
        app,
        demo,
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
    mounted = cast(Mount, app.router.routes[-1])
    mounted.app = Gate(mounted.app, Login(api_key, root_path) if api_key else None)
