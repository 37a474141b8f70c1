"""The tokenizer, at the paths where lm-eval looks for it."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field, StrictInt
from pydantic_core import to_json

from papagan.errors import RequestError
from papagan.logprobs import token_text
from papagan_server import limits
from papagan_server.bodies import Body
from papagan_server.catalog import Served
from papagan_server.delivery import chat_prompt
from papagan_server.length import has_more_tokens
from papagan_server.openapi import takes
from papagan_server.protocols.chat import ChatBody, ChatMessages
from papagan_server.protocols.completions import encode_without_bos
from papagan_server.service import service_of

router = APIRouter()


class TokenizeBody(ChatBody):
    """A chat request, or `prompt` in place of its messages."""

    messages: ChatMessages | None = None  # type: ignore[assignment]
    prompt: str | None = None
    add_special_tokens: bool = Field(True, description="Begin `prompt` with BOS if the model expects it.")
    parse_special: bool | None = Field(None, description="As for text completions.")


class DetokenizeBody(Body):
    tokens: list[StrictInt] = Field(max_length=limits.TOKENIZED, fail_fast=True)


def _encode(body: TokenizeBody, served: Served) -> list[int]:
    tokenizer = served.model.tokenizer
    if body.messages is not None and body.prompt is None:
        return chat_prompt(body, served)
    if body.prompt is None or body.messages is not None:
        raise RequestError("Give either prompt or messages.", "prompt")
    if body.add_special_tokens:
        return tokenizer.encode_prompt(body.prompt, parse_special=body.parse_special)
    # lm-eval learns the ids of BOS and EOS by sending their spelling, and nothing else.
    ends = {tokenizer.pieces[token]: token for token in (tokenizer.bos_id, tokenizer.eos_id) if token is not None}
    if body.prompt in ends and body.parse_special is None:
        return [ends[body.prompt]]
    return encode_without_bos(tokenizer, body.prompt, bool(body.parse_special))


def _tokenize(body: TokenizeBody, served: Served) -> Response:
    far_over = has_more_tokens(served.model.tokenizer, [body.prompt or ""], limits.TOKENIZED)
    tokens = [] if far_over else _encode(body, served)
    if far_over or len(tokens) > limits.TOKENIZED:
        message = f"The text has more than the limit of {limits.TOKENIZED:,} tokens. Send it in parts."
        raise RequestError(message, "prompt" if body.prompt else "messages", "too_large")
    texts = {token: token_text(served.model.tokenizer, token) for token in set(tokens)}
    pieces = [texts[token] for token in tokens]
    reply = {"tokens": tokens, "pieces": pieces, "count": len(tokens), "max_model_len": served.model.info.context}
    # The standard encoder would hold the interpreter several times as long.
    return Response(to_json(reply), media_type="application/json")


def _detokenize(body: DetokenizeBody, served: Served) -> Response:
    tokenizer = served.model.tokenizer
    for token in body.tokens:
        if not 0 <= token < tokenizer.vocab_size:
            message = f"Token id {token} is outside the vocabulary (0 to {tokenizer.vocab_size - 1})."
            raise RequestError(message, "tokens")
    return JSONResponse({"prompt": tokenizer.decode(body.tokens)})


@router.post("/tokenize", openapi_extra=takes(TokenizeBody))
async def tokenize(request: Request) -> Response:
    """The ids of a text, or of a conversation as the model would get it."""
    return await service_of(request).read(request, TokenizeBody, "text", _tokenize)


@router.post("/detokenize", openapi_extra=takes(DetokenizeBody))
async def detokenize(request: Request) -> Response:
    """The text of some ids. Control tokens have none."""
    return await service_of(request).read(request, DetokenizeBody, "text", _detokenize)


@router.get("/tokenizer_info")
async def tokenizer_info(request: Request) -> Response:
    """The special tokens and the chat template, of the model that `?model=` names or of the first."""
    served = service_of(request).find(request.query_params.get("model", ""), "text")
    tokenizer, template = served.model.tokenizer, served.assets.template
    info: dict[str, Any] = {"vocab_size": tokenizer.vocab_size, "model_max_length": served.model.info.context}
    for name, token in (("bos_token", tokenizer.bos_id), ("eos_token", tokenizer.eos_id)):
        info |= {name: None if token is None else tokenizer.pieces[token], f"{name}_id": token}
    control = sorted({*tokenizer.control.values(), *served.assets.end_ids})
    info |= {"add_bos_token": tokenizer.add_bos, "chat_template": template.source if template else None}
    return JSONResponse(info | {"control_tokens": [token_text(tokenizer, token) for token in control]})
