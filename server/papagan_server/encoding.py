"""How the encoders' APIs answer: start the work, wait for it or for the client to leave, and count its tokens."""

import asyncio
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Literal

from fastapi import Request, Response
from pydantic import Field
from pydantic_core import to_json

from papagan.generation import Usage
from papagan_server.bodies import Body
from papagan_server.catalog import Served, Task
from papagan_server.delivery import client_leaves
from papagan_server.service import caller_of, service_of

if TYPE_CHECKING:
    from papagan.encoders import Encoded, Encoder


class EncoderBody(Body):
    truncate: bool = Field(False, description="Cut a text that is too long for the model, rather than refuse it.")
    truncate_prompt_tokens: Literal[-1] | None = Field(None, description="vLLM's spelling of `truncate`.")

    @property
    def cuts(self) -> bool:
        return self.truncate or self.truncate_prompt_tokens is not None

    def start(self, encoder: "Encoder") -> Future["Encoded"]:
        raise NotImplementedError

    def reply(self, encoded: "Encoded") -> dict[str, Any]:
        """All but the model's name and the usage."""
        raise NotImplementedError


async def encode(request: Request, kind: type[EncoderBody], task: Task) -> Response:
    def start(body: EncoderBody, served: Served) -> tuple[EncoderBody, str, Future["Encoded"]]:
        return body, served.name, body.start(served.model)

    body, name, started = await service_of(request).read(request, kind, task, start)
    work: asyncio.Future[Any] = asyncio.wrap_future(started)
    watcher = asyncio.create_task(client_leaves(request.receive))
    try:
        await asyncio.wait([work, watcher], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise watcher.result()
    finally:
        watcher.cancel()
        work.cancel()
    encoded = work.result()
    caller_of(request).spend(encoded.tokens)
    request.scope["state"] |= {"usage": Usage(prompt=encoded.tokens), "model": name}
    ending = {"model": name, "usage": {"prompt_tokens": encoded.tokens, "total_tokens": encoded.tokens}}
    text = await asyncio.to_thread(lambda: to_json(body.reply(encoded) | ending))
    return Response(text, media_type="application/json")
