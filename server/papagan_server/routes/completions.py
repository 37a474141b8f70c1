"""`POST /v1/completions`."""

from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import Field, PlainValidator

from papagan.api import Model, Result
from papagan.engine.request import MAX_TOP_LOGPROBS, Score
from papagan.errors import RequestError
from papagan_server import limits
from papagan_server.bodies import Format, GenerationBody, refuse
from papagan_server.logprobs import Placed, Placer, as_arrays
from papagan_server.openapi import takes
from papagan_server.reply import ChoicesReply, answer, dumps
from papagan_server.service import Service

router = APIRouter()


def _as_prompts(prompt: Any) -> list[str | list[int]]:
    def is_prompt(value: Any) -> bool:
        return isinstance(value, str) or (isinstance(value, list) and all(type(token) is int for token in value))

    if is_prompt(prompt):
        return [prompt]
    if isinstance(prompt, list) and all(map(is_prompt, prompt)):
        return prompt
    raise ValueError("Input should be a string, a list of token ids, or a list of either")


class CompletionBody(GenerationBody):
    prompt: Annotated[
        list[str | list[int]],
        PlainValidator(_as_prompts, json_schema_input_type=str | list[int] | list[str] | list[list[int]]),
    ] = Field([""])
    max_tokens: int = Field(16, ge=0, description="0 only scores the prompt.")
    max_completion_tokens: int | None = Field(None, ge=0)
    n: int = Field(1, ge=1, le=limits.CHOICES)
    logprobs: int | None = Field(None, ge=0, le=MAX_TOP_LOGPROBS)
    echo: bool = False
    response_format: Format = Format()
    best_of: int = 1
    suffix: str = ""

    def check(self) -> None:
        if self.suffix:
            raise refuse("suffix", "this model only continues text")
        if self.best_of > self.n:
            raise refuse("best_of", "ask for that many answers with n and logprobs, and choose among them")
        if (count := len(self.prompt) * self.n) > limits.SEQUENCES:
            message = f"The prompts times n make {count:,} answers, and the limit is {limits.SEQUENCES}."
            raise RequestError(message, "prompt")


class CompletionReply(ChoicesReply):
    def __init__(self, body: CompletionBody, model: Model, service: Service) -> None:
        super().__init__("cmpl-", ("text_completion", "text_completion"), body, service)
        body.check()
        self._model, self._echo, self._scored = model, body.echo, body.logprobs is not None
        self._placers: dict[int, Placer] = {}
        self._prompts = [prompt for prompt in body.prompt for _ in range(body.n)]
        settings = {
            "max_tokens": body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens,
            "logprobs": body.logprobs,
            "score_from": 1 if self._echo and self._scored else None,
            "json_schema": body.response_format.as_json(self.schema_param),
        }
        self.requests = []
        for prompt in body.prompt:
            ids = model.text_prompt(prompt) if isinstance(prompt, str) else prompt
            self.requests += body.requests(model, ids, body.n, continues=prompt != "", **settings)

    def choice(self, index: int, result: Result) -> dict[str, Any]:
        """Also the next chunk of a streamed choice, of which only the first echoes the prompt."""
        tokenizer, request = self._model.tokenizer, self.requests[index]
        text, placed = result.text, []
        if index not in self._placers:
            given = self._prompts[index]
            prompt = given if isinstance(given, str) else tokenizer.decode(given)
            self._placers[index] = Placer(tokenizer, continues=request.continues, offset=len(prompt))
            if self._echo:
                text, placed = prompt + text, self._place_prompt(index, result)
        logprobs = None
        if self._scored:
            # lm-eval drops the last entry as the generated token, so an end token must keep its place.
            generated = self._placers[index].release(result, keep_ends=self._model.assets.end_ids)
            logprobs = as_arrays(tokenizer, placed + generated)
            if placed:  # nothing predicts the first token
                logprobs["token_logprobs"][0] = logprobs["top_logprobs"][0] = None
        return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": result.finish}

    def _place_prompt(self, index: int, result: Result) -> list[Placed]:
        placer = Placer(self._model.tokenizer, continues=False)
        return [placer.place(score) for score in (Score(self.requests[index].prompt[0], 0), *result.prompt_scores)]

    def opening(self) -> str:
        return ""

    def frames(self, index: int, gained: Result) -> str:
        if self._echo or self._scored or gained.finish:
            choice = self.choice(index, gained)
            has_news = choice["text"] or gained.finish or (self._scored and choice["logprobs"]["tokens"])
            return self.frame(dumps(choice)) if has_news else ""
        if not gained.text:
            return ""
        return self.frame(f'{{"index":{index},"text":{dumps(gained.text)},"logprobs":null,"finish_reason":null}}')


@router.post("/v1/completions", openapi_extra=takes(CompletionBody, streams=True))
async def create_completion(request: Request) -> Response:
    """Continue text, score it, or both."""
    return await answer(request, CompletionBody, CompletionReply)
