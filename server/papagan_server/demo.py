"""The demo, which loads while the API already answers: importing Gradio takes seconds."""

import asyncio
import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.types import Receive, Scope, Send

from papagan_server.errors import ApiError
from papagan_server.service import Service


class Demo:
    """An ASGI application whose first visitors wait until it has loaded."""

    def __init__(self, service: Service, api_url: str) -> None:
        self._service, self._api_url = service, api_url
        self._pages = FastAPI(openapi_url=None)
        self._settled = asyncio.Event()  # it has loaded, or never will
        self._running = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._settled.is_set():
            self._service.demo_awaited = True
            await self._settled.wait()
        if not self._running:
            raise ApiError(503, "The server is about to exit.")
        await self._pages.router(scope, receive, send)  # only its router, so that errors get the API's envelope

    @asynccontextmanager
    async def lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        running = asyncio.create_task(self._run())
        yield
        running.cancel()
        await asyncio.wait([running])

    async def _run(self) -> None:
        try:
            await asyncio.to_thread(self._mount)
            async with self._pages.router.lifespan_context(self._pages):
                self._running = True
                self._settle()
                await asyncio.Future()  # until cancelled
        except Exception as error:
            self._service.catalog.load_error = error
        finally:
            self._running = False
            self._settle()

    def _settle(self) -> None:
        self._service.demo_awaited = False
        self._settled.set()

    def _mount(self) -> None:
        import papagan_web

        keys = self._service.keys
        papagan_web.mount(
            self._pages,
            api_url=self._api_url,
            api_key=keys.demo_key,
            passwords=keys.passwords if keys.required else None,
            root_path=self._service.settings.root_path,
        )
        gc.freeze()  # a full collection over all that was imported would stall every stream
