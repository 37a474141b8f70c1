"""The demo, which loads while the API already answers: importing Gradio takes seconds."""

import asyncio
import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.types import Receive, Scope, Send

from papagan_server.service import Service


class Demo:
    """An ASGI application whose first visitors wait until it has loaded."""

    def __init__(self, service: Service, api_url: str) -> None:
        self._service, self._api_url = service, api_url
        self._pages = FastAPI(openapi_url=None)
        self._loaded = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._loaded.wait()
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
                self._loaded.set()
                await asyncio.Future()  # until cancelled
        except Exception as error:
            self._service.catalog.load_error = error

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
