"""OpenAI's `POST /v1/completions`."""

from collections import defaultdict
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import Field, PlainValidator

from papagan.api import Model
from papagan.engine.request import MAX_TOP_LOGPROBS, Score
from papagan.errors import RequestError
from papagan.generation import AnswerEvent, CompletionRequest, Finish, Generation, Scores
from papagan.logprobs import Placed, Placer, as_arrays
from papagan.text.parser import Text
from papagan.tokenizer import Tokenizer
from papagan_server import limits
from papagan_server.bodies import refuse
from papagan_server.catalog import Served
from papagan_server.delivery import answer
from papagan_server.generation_fields import Format, GenerationBody
from papagan_server.openapi import takes
from papagan_server.reply import ChoicesReply, dumps
from papagan_server.store import Store

router = APIRouter()

_DEFAULT_TOKENS = 16


def _as_prompts(prompt: Any) -> list[str | list[int]]:
    def is_prompt(value: Any) -> bool:
        return isinstance(value, str) or (isinstance(value, list) and all(type(token) is int for token in value))

    if is_prompt(prompt):
        return [prompt]
    if isinstance(prompt, list) and all(map(is_prompt, prompt)):
        return prompt
    raise ValueError("Input should be a string, a list of token ids, or a list of either")


def encode_without_bos(tokenizer: Tokenizer, text: str, parse_special: bool | None) -> list[int]:
    """Unless the text itself spells one."""
    tokens = tokenizer.encode_prompt(text, parse_special)
    if not tokenizer.add_bos or tokens[:1] != [tokenizer.bos_id]:
        return tokens
    spelt = parse_special is not False and text.startswith(tokenizer.pieces[tokens[0]])
    return tokens if spelt else tokens[1:]


class CompletionBody(GenerationBody):
    prompt: Annotated[
        list[str | list[int]],
        PlainValidator(_as_prompts, json_schema_input_type=str | list[int] | list[str] | list[list[int]]),
    ] = Field([""])
    n: int = Field(1, ge=1, le=limits.CHOICES)
    logprobs: int | None = Field(None, ge=0, le=MAX_TOP_LOGPROBS)
    echo: bool = False
    response_format: Format = Format()
    parse_special: bool | None = Field(None, description="Read control tokens. Default: if the prompt opens with one.")
    add_special_tokens: bool = True
    best_of: int = 1

    def schema_field(self) -> tuple[str, Format]:
        return "response_format", self.response_format

    def token_cap(self) -> int:
        cap = super().token_cap()
        return _DEFAULT_TOKENS if cap is None else cap

    def resolve(self, model: Model, store: Store) -> None:
        if not self.add_special_tokens:
            encode = partial(encode_without_bos, model.tokenizer, parse_special=self.parse_special)
            self.prompt = [encode(prompt) if isinstance(prompt, str) else prompt for prompt in self.prompt]

    def neutral(self) -> CompletionRequest:
        if self.best_of > self.n:
            raise refuse("best_of", "ask for that many answers with n and logprobs, and choose among them")
        count = len(self.prompt) * self.n
        if count > limits.SEQUENCES:
            message = f"The prompts times n make {count:,} answers, and the limit is {limits.SEQUENCES}."
            raise RequestError(message, "prompt")
        return CompletionRequest(
            prompts=self.prompt,
            n=self.n,
            logprobs=self.logprobs,
            parse_special=self.parse_special,
            score_prompt=self.echo and self.logprobs is not None,
            **self.settings(),
        )


class CompletionReply(ChoicesReply[CompletionBody]):
    ID_PREFIX = "cmpl-"
    OBJECTS = ("text_completion", "text_completion")

    def __init__(self, body: CompletionBody, served: Served, generation: Generation) -> None:
        super().__init__(body, served, generation)
        self._placers: dict[int, Placer] = {}
        self._scores: dict[int, list[Placed]] = defaultdict(list)
        self._unechoed = set(range(len(generation.answers)) if body.echo else ())

    def add_scores(self, choice: int, event: Scores) -> None:
        if choice not in self._placers:
            self._placers[choice] = self.placer(choice, offset=len(self._prompt_text(choice)))
            if self.body.echo:
                first = Score(self.generation.requests[choice].prompt[0], 0)
                placer = Placer(self.tokenizer, continues=False)
                self._scores[choice] += map(placer.place, (first, *event.generated.prompt_scores))
        # lm-eval drops the last entry as the generated token, so an end token must keep its place.
        self._scores[choice] += self._placers[choice].release(event.generated, self.served.assets.end_ids)

    def whole_choice(self, choice: int) -> dict[str, Any]:
        return self._choice(choice, self.generation.answers[choice].text) | self.ending(choice)

    def frames(self, choice: int, event: AnswerEvent) -> str:
        match event:
            case Text() if self.body.logprobs is None and not self._unechoed:
                text = dumps(event.text)
                return self.chunk(f'{{"index":{choice},"text":{text},"logprobs":null,"finish_reason":null}}')
            case Text():
                return self.chunk(dumps(self._choice(choice, event.text) | {"finish_reason": None}))
            case Finish():
                return self.chunk(dumps(self._choice(choice, "") | self.ending(choice)))
            case Scores():
                self.add_scores(choice, event)
        return ""

    def _choice(self, choice: int, text: str) -> dict[str, Any]:
        """With the scores that are waiting, and with the prompt if this is the first time."""
        logprobs = None if self.body.logprobs is None else as_arrays(self.tokenizer, self._scores.pop(choice, []))
        if choice in self._unechoed:
            self._unechoed.remove(choice)
            text = self._prompt_text(choice) + text
            if logprobs:  # nothing predicts the first token
                logprobs["token_logprobs"][0] = None
                logprobs["top_logprobs"][0] = None
        return {"index": choice, "text": text, "logprobs": logprobs}

    def _prompt_text(self, choice: int) -> str:
        prompt = self.body.prompt[choice // self.body.n]
        return prompt if isinstance(prompt, str) else self.tokenizer.decode(prompt)


@router.post("/v1/completions", openapi_extra=takes(CompletionBody, streams=True))
async def create_completion(request: Request) -> Response:
    """Continue text, score it, or both."""
    return await answer(request, CompletionBody, CompletionReply)
