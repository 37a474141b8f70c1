"""The tokenizer, at the paths where lm-eval looks for it."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field, StrictInt
from pydantic_core import to_json

from papagan.api import Model
from papagan.errors import RequestError
from papagan_server.bodies import Body
from papagan_server.logprobs import token_text
from papagan_server.messages import ChatMessages, from_chat
from papagan_server.openapi import takes
from papagan_server.service import service_of

router = APIRouter()


class TokenizeBody(Body):
    prompt: str | None = None
    messages: ChatMessages | None = None
    add_special_tokens: bool = Field(True, description="Begin `prompt` with BOS if the model expects it.")


class DetokenizeBody(Body):
    tokens: list[StrictInt] = Field(fail_fast=True)


def _encode(body: TokenizeBody, model: Model) -> list[int]:
    tokenizer = model.tokenizer
    if body.messages is not None and body.prompt is None:
        return model.chat_prompt(from_chat(body.messages))
    if body.prompt is None or body.messages is not None:
        raise RequestError("Give either prompt or messages.", "prompt")
    if body.add_special_tokens:
        return tokenizer.encode_prompt(body.prompt)
    # lm-eval learns the ids of BOS and EOS by sending their spelling, and nothing else.
    ends = {tokenizer.pieces[token]: token for token in (tokenizer.bos_id, tokenizer.eos_id) if token is not None}
    return [ends[body.prompt]] if body.prompt in ends else tokenizer.encode(body.prompt)


def _tokenize(body: TokenizeBody, model: Model) -> Response:
    tokens = _encode(body, model)
    texts = {token: token_text(model.tokenizer, token) for token in set(tokens)}
    pieces = [texts[token] for token in tokens]
    reply = {"tokens": tokens, "pieces": pieces, "count": len(tokens), "max_model_len": model.info.context}
    # For a million tokens the standard encoder would hold the interpreter several times as long.
    return Response(to_json(reply), media_type="application/json")


def _detokenize(body: DetokenizeBody, model: Model) -> Response:
    size = model.tokenizer.vocab_size
    if (bad := next((token for token in body.tokens if not 0 <= token < size), None)) is not None:
        raise RequestError(f"Token id {bad} is outside the vocabulary (0 to {size - 1}).", "tokens")
    return JSONResponse({"prompt": model.tokenizer.decode(body.tokens)})


@router.post("/tokenize", openapi_extra=takes(TokenizeBody))
async def tokenize(request: Request) -> Response:
    """The ids of a text, or of a conversation as the model would get it."""
    return await service_of(request).prepare(request, TokenizeBody, _tokenize)


@router.post("/detokenize", openapi_extra=takes(DetokenizeBody))
async def detokenize(request: Request) -> Response:
    """The text of some ids. Control tokens have none."""
    return await service_of(request).prepare(request, DetokenizeBody, _detokenize)


@router.get("/tokenizer_info")
async def tokenizer_info(request: Request) -> dict[str, Any]:
    """The special tokens and the chat template."""
    model = service_of(request).ready_model()
    tokenizer, template = model.tokenizer, model.assets.template
    info: dict[str, Any] = {"vocab_size": tokenizer.vocab_size, "model_max_length": model.info.context}
    for name, token in (("bos_token", tokenizer.bos_id), ("eos_token", tokenizer.eos_id)):
        info |= {name: None if token is None else tokenizer.pieces[token], f"{name}_id": token}
    return info | {"add_bos_token": tokenizer.add_bos, "chat_template": template.source if template else None}
