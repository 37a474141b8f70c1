"""OpenAI's batch format: a request on each line, and a line with its response."""

import base64
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from papagan.api import Model, chat_request, completion_request
from papagan.encoders import Encoder
from papagan.errors import PapaganError, RequestError
from papagan.generation import Answer, ChatRequest, GenerationRequest
from papagan.logprobs import Placer, as_arrays, as_list
from papagan.sampling import Sampling
from papagan_training.batch.rows import every_row, write_lines
from papagan_training.batch.run import Result, Started
from papagan_training.common.readers import BrokenRow, NoHeader, Row

_FIELDS = ("custom_id", "method", "url", "body")
# These change no answer.
_PASSED_OVER = {"model", "user", "metadata", "store", "stream", "stream_options", "service_tier", "safety_identifier"}
_PASSED_OVER |= {"prompt_cache_key", "cache_salt"}
_COMPLETION_TOKENS = 16  # OpenAI's default


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Constraints(_Fields):
    json_schema: dict[str, Any] | str | None = Field(None, alias="json")
    regex: str | None = None
    choices: list[str] | None = Field(None, alias="choice")
    grammar: str | None = None


class _Generating(_Fields):
    n: int = Field(1, ge=1, le=128)
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool | None = None
    response_format: dict[str, Any] = {"type": "text"}
    structured_outputs: _Constraints | None = None


class _Chat(_Generating):
    messages: list[dict[str, Any]] = Field(min_length=1)
    logprobs: bool = False
    top_logprobs: int = 0
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None


class _Completion(_Generating):
    prompt: str | list[int]
    logprobs: int | None = None
    parse_special: bool | None = None


class _Embedding(_Fields):
    input: str | list[str]
    dimensions: int | None = None
    encoding_format: Literal["float", "base64"] = "float"


_SAMPLING = TypeAdapter(Sampling)
_SAMPLING_FIELDS = asdict(Sampling()).keys()


class OpenAiLines:
    def __init__(self, source: Path, encoding: str, out: Path, name: str, defaults: dict[str, Any]) -> None:
        """`defaults` are the command's settings, for the lines that lack their own."""
        self._source, self._encoding, self._name, self._defaults = source, encoding, name, defaults
        self._first_lines: dict[str, int] = {}  # by custom_id
        self._out = out

    def rows(self) -> Iterator[Row | BrokenRow]:
        return every_row(self._source, _FIELDS, self._encoding)

    def check(self) -> int:
        count, has_requests = 0, False
        with suppress(NoHeader):
            for row in self.rows():
                count += 1
                if isinstance(row, Row) and isinstance(row.values.get("body"), dict):
                    has_requests = True
                    self._first_lines.setdefault(repr(row.values.get("custom_id")), row.line)
        if not has_requests:
            raise PapaganError(
                f"{self._source} has none of OpenAI's batch lines (custom_id, url, body). "
                "For a table, give a prompt that names its columns, as in --prompt 'Özetle: {metin}'."
            )
        if self._out.suffix.lower() not in (".jsonl", ".json", ".ndjson"):
            raise PapaganError("OpenAI's batch lines are answered in JSON Lines. Name an --out that ends in .jsonl.")
        return count

    def start(self, model: Model | Encoder, row: Row) -> Started:
        custom_id, url, body = row.values.get("custom_id"), row.values.get("url"), row.values.get("body")
        if not isinstance(body, dict):
            raise RequestError("The line has no body.", "body")
        if custom_id is None or self._first_lines.get(repr(custom_id)) != row.line:
            raise RequestError("Each line needs a custom_id of its own.", "custom_id")
        if row.values.get("method", "POST") != "POST":
            raise RequestError("The method must be POST.", "method")
        urls = ("/v1/embeddings",) if isinstance(model, Encoder) else ("/v1/chat/completions", "/v1/completions")
        if url not in urls:
            raise RequestError(f"With this model, the url is {' or '.join(urls)}.", "url")
        body = {name: value for name, value in body.items() if value is not None and name not in _PASSED_OVER}
        try:
            if isinstance(model, Encoder):
                future, respond = self._embed(model, _Embedding.model_validate(body))
            else:
                future, respond = self._generate(model, self._request(body, is_chat=url == urls[0]))
        except ValidationError as error:
            first = error.errors()[0]
            param = str(first["loc"][0])
            problem = "it is not supported in a batch" if first["type"] == "extra_forbidden" else first["msg"]
            raise RequestError(f"Invalid {'.'.join(map(str, first['loc']))}: {problem}.", param) from None
        return Started(future, lambda value: _line(custom_id, 200, respond(value) | {"model": self._name}, None))

    def failure(self, row: Row | BrokenRow, error: PapaganError) -> Result:
        custom_id = row.values.get("custom_id") if isinstance(row, Row) else None
        message = f"Line {row.line}: {error}"
        if isinstance(error, RequestError):
            status, details = 400, {"type": "invalid_request_error", "param": error.param, "code": error.code}
        else:
            status, details = 500, {"type": "server_error", "param": None, "code": None}
        summary = {"code": details["code"] or details["type"], "message": message}
        return _line(custom_id, status, {"error": {"message": message} | details}, summary)

    def write(self, path: Path, results: Iterator[Result]) -> None:
        write_lines(path, results)

    def _request(self, body: dict[str, Any], *, is_chat: bool) -> GenerationRequest:
        given = {name: body.pop(name) for name in _SAMPLING_FIELDS if name in body}
        sampling = _SAMPLING.validate_python(given)
        settings = (_Chat if is_chat else _Completion).model_validate(body).model_dump(exclude_none=True)
        settings |= {name: getattr(sampling, name) for name in given} | settings.pop("structured_outputs", {})
        schema = _schema(settings.pop("response_format"))
        if schema is not None and settings.setdefault("json_schema", schema) is not schema:
            raise RequestError("Give either response_format or structured_outputs.", "response_format")
        if "max_completion_tokens" in settings:
            settings["max_tokens"] = settings.pop("max_completion_tokens")
        n = settings.pop("n")
        if is_chat:
            alternatives = settings.pop("top_logprobs")
            settings["logprobs"] = alternatives if settings["logprobs"] else None
            return replace(chat_request(**self._defaults | settings), n=n)
        settings = {"max_tokens": _COMPLETION_TOKENS} | self._defaults | settings
        return replace(completion_request(**settings), n=n)

    def _generate(self, model: Model, request: GenerationRequest) -> Started:
        is_chat = isinstance(request, ChatRequest)

        def respond(answers: list[Answer]) -> Result:
            usage = answers[0].usage
            return {
                "id": ("chatcmpl-" if is_chat else "cmpl-") + secrets.token_hex(16),
                "object": "chat.completion" if is_chat else "text_completion",
                "created": int(time.time()),
                "choices": [{"index": n} | _choice(model, request, answer) for n, answer in enumerate(answers)],
                "usage": {
                    "prompt_tokens": usage.prompt,
                    "completion_tokens": usage.generated,
                    "total_tokens": usage.prompt + usage.generated,
                },
            }

        return Started(model.submit(request), respond)

    def _embed(self, model: Encoder, body: _Embedding) -> Started:
        def respond(encoded: Any) -> Result:
            as_text = body.encoding_format == "base64"
            vectors = [base64.b64encode(row.tobytes()).decode() if as_text else row.tolist() for row in encoded.values]
            return {
                "object": "list",
                "data": [{"object": "embedding", "index": n, "embedding": each} for n, each in enumerate(vectors)],
                "usage": {"prompt_tokens": encoded.tokens, "total_tokens": encoded.tokens},
            }

        texts = [body.input] if isinstance(body.input, str) else body.input
        return Started(model.start_embed(texts, dimensions=body.dimensions), respond)


def _schema(response_format: dict[str, Any]) -> dict[str, Any] | None:
    match response_format:
        case {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict() as schema}}:
            return schema
    raise RequestError("response_format is text, json_object, or json_schema with a schema.", "response_format")


def _choice(model: Model, request: GenerationRequest, answer: Answer) -> Result:
    is_chat = isinstance(request, ChatRequest)
    choice: Result = {"finish_reason": answer.finish_reason, "logprobs": None}
    if request.logprobs is not None:
        scores = [score for score in answer.scores if score.token not in model.assets_for(request.adapter).end_ids]
        placer = Placer(model.tokenizer, continues=not is_chat)
        placed = list(map(placer.place, scores))
        choice["logprobs"] = (
            {"content": as_list(model.tokenizer, placed)} if is_chat else as_arrays(model.tokenizer, placed)
        )
    if answer.probabilities is not None:
        choice["probabilities"] = answer.probabilities
    if not is_chat:
        return {"text": answer.text} | choice
    message: Result = {"role": "assistant", "content": answer.text, "refusal": None}
    if answer.reasoning:
        message["reasoning_content"] = answer.reasoning
    if answer.tool_calls:
        message["content"] = answer.text or None
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in answer.tool_calls
        ]
    return {"message": message} | choice


def _line(custom_id: Any, status: int, body: Result, error: Result | None) -> Result:
    token = secrets.token_hex(16)
    response = {"status_code": status, "request_id": f"req_{token}", "body": body}
    return {"id": f"batch_req_{token}", "custom_id": custom_id, "response": response, "error": error}
