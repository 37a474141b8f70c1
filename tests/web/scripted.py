"""The demo on a stand-in API that says what a test tells it to: no model writes a script or fails on request."""

import asyncio
import json
import math
import re
import socket
import threading
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse

import papagan_web
from tests.server.harness import wait_for


def card(name, kind="chat", **fields):
    sizes = {"context_length": 2048, "parameters": 1279887360, "weight_bytes": 2559774720}
    runtime = {"backend": "torch", "device": "cpu", "dtype": "float32", "kernels": "plain"}
    usual = {"parent": None, "alias_of": None, "demonstration": False, "defaults": {"temperature": 0.35}}
    return {"id": name, "kind": kind} | sizes | runtime | usual | fields


class Script:
    url = ""

    def __init__(self):
        self.reset()

    def reset(self):
        self.health = {"status": "ready"}
        self.models = [card("<i>echo</i>")]
        self.refusal = None  # an HTTP status
        self.held = False  # an answer does not begin while this is set
        self.endless = False
        self.breaks = False  # an error in the stream
        self.reasoning = ""
        self.endings = {}  # what a model writes after its echo of the question
        self.requests = []
        self.streams = 0

    def sent(self):
        return [(message["role"], message["content"]) for message in self.requests[-1]["messages"]]


def _api(script):
    app = FastAPI()

    @app.get("/health")
    async def health():
        body = {"error": None, "download": None} | script.health
        return JSONResponse(body, 200 if body["status"] == "ready" else 503)

    @app.get("/v1/models")
    async def models():
        return {"data": script.models}

    @app.get("/tokenizer_info")
    async def tokenizer_info():
        return {"control_tokens": ["<s>", "</s>"]}

    @app.post("/v1/chat/completions")
    async def echo(request: Request):
        body = await request.json()
        text = body["messages"][-1]["content"] + script.endings.get(body["model"], "")
        choices = [{"delta": {"reasoning_content": script.reasoning}}, {"delta": {"content": text}}]
        return _reply(script, body, choices)

    @app.post("/v1/completions")
    async def complete(request: Request):
        body = await request.json()
        tokens = re.findall(r" ?[^ ]+", body["prompt"]) + [f" söz{n}" for n in range(body["max_tokens"])]
        choices = [_scored("<s>", None)] + [_scored(token, math.log(0.5)) for token in tokens]
        return _reply(script, body, choices)

    return app


def _scored(token, logprob):
    top = {token: logprob, " başka": math.log(0.25), "</s>": math.log(0.125)} if logprob else None
    return {"text": token, "logprobs": {"tokens": [token], "token_logprobs": [logprob], "top_logprobs": [top]}}


def _reply(script, body, choices):
    script.requests.append(body)
    if script.refusal:
        return JSONResponse({"error": {"message": "<b>No.</b>", "code": None}}, script.refusal)

    def event(choice):
        return f"data: {json.dumps({'choices': [choice]}, ensure_ascii=False)}\n\n"

    async def stream():
        script.streams += 1
        try:
            while script.held:
                await asyncio.sleep(0.01)
            for choice in choices:
                yield event(choice)
            while script.endless:
                await asyncio.sleep(0.05)
                yield event({"delta": {"content": " ve"}})
            if script.breaks:
                yield 'data: {"error": {"message": "The device is gone."}}\n\n'
            else:
                yield event({"finish_reason": "stop"})
        finally:
            script.streams -= 1

    return StreamingResponse(stream(), media_type="text/event-stream")


@contextmanager
def scripted_demo(**options):
    script = Script()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        script.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        script.app = _api(script)
        papagan_web.mount(script.app, api_url=script.url, **options)
        server = uvicorn.Server(uvicorn.Config(script.app, log_level="warning", ws="none", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_for(lambda: server.started)
        try:
            yield script
        finally:
            server.should_exit = True
            thread.join(10)
