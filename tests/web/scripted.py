"""The demo on a stand-in API that says what a test tells it to: no model writes a script or fails on request."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse

import papagan_web
from tests.server.harness import wait_for


class Script:
    url = ""

    def __init__(self):
        self.reset()

    def reset(self):
        self.status = "ready"
        self.chat = True
        self.refusal = None  # an HTTP status
        self.breaks = False  # an error in the stream
        self.endless = False
        self.requests = []
        self.streams = 0


def _api(script):
    app = FastAPI()

    @app.get("/health")
    def health():
        body = {"status": script.status, "backend": "torch", "device": "cpu", "dtype": "float32", "kernels": "plain"}
        return JSONResponse(body, 200 if script.status == "ready" else 503)

    @app.get("/v1/models")
    def models():
        sizes = {"context_length": 2048, "parameters": 1279887360, "weight_bytes": 2559774720}
        return {"data": [{"id": "<i>echo</i>", "chat": script.chat, "defaults": {"temperature": 0.35}, **sizes}]}

    @app.post("/v1/chat/completions")
    async def echo(request: Request):
        script.requests.append(body := await request.json())
        if script.refusal:
            return JSONResponse({"error": {"message": "<b>No.</b>", "code": None}}, script.refusal)

        def event(**choice):
            return f"data: {json.dumps({'choices': [choice]})}\n\n"

        async def stream():
            script.streams += 1
            try:
                yield event(delta={"content": body["messages"][-1]["content"]})
                while script.endless:
                    await asyncio.sleep(0.2)
                    yield event(delta={"content": " ve"})
                if script.breaks:
                    yield 'data: {"error": {"message": "The device is gone."}}\n\n'
                else:
                    yield event(delta={}, finish_reason="stop")
            finally:
                script.streams -= 1

        return StreamingResponse(stream(), media_type="text/event-stream")

    return app


@contextmanager
def scripted_demo(api_key=None):
    script = Script()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        app = _api(script)
        papagan_web.mount(app, api_url=script.url, api_key=api_key, root_path="")
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_for(lambda: server.started)
        try:
            yield script
        finally:
            server.should_exit = True
            thread.join(10)
