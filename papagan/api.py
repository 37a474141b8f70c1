"""`papagan.load`: a running model for Python programs, the terminal, the server and evaluation."""

import logging
import queue
import weakref
from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from papagan.backends import assets_by_adapter, build_scheduler
from papagan.checkpoint.locate import locate
from papagan.engine.admission import check_adapter
from papagan.engine.client import Engine
from papagan.engine.constraint import Constraint
from papagan.engine.request import Event, Request, Result
from papagan.errors import EngineStopped, IncompleteAnswer, KernelsFailed, PapaganError, RequestError
from papagan.formats.assets import Assets, read_assets
from papagan.generation import Answer, AnswerEvent, ChatRequest, CompletionRequest, Generation, GenerationRequest
from papagan.options import Options
from papagan.preparation import chat_turn, engine_request, prepare_chat, prepare_completion, text_prompt
from papagan.sampling import Sampling
from papagan.text.messages import Message, as_messages, as_tools
from papagan.text.parser import Text
from papagan.tokenizer import common_prefix

if TYPE_CHECKING:
    from papagan.encoders import Encoder

log = logging.getLogger(__name__)

Messages = str | Iterable[Message | Mapping[str, Any]]
R = TypeVar("R", bound=GenerationRequest)

_CONSTRAINTS: dict[str, Any] = {
    "json_schema": Constraint.json,
    "regex": Constraint.regex,
    "choices": Constraint.choice,
    "grammar": Constraint.grammar,
}


class Model:
    """Safe to share between threads; their requests are batched together."""

    def __init__(self, model: str | Path, options: Options, *, own_process: bool = False) -> None:
        self.name = str(model)
        self.path = locate(model)
        self.adapters = list(options.adapters)
        try:
            self.engine, self._assets = _start(self.path, options, own_process)
        except KernelsFailed as error:
            if not (own_process and options.kernels):
                raise
            log.warning("%s Starting again without them.", error)
            self.engine, self._assets = _start(self.path, replace(options, kernels=False), own_process)
        self.assets = self._assets[None]
        self.tokenizer = self.assets.tokenizer
        self.info = self.engine.info
        self.close = weakref.finalize(self, self.engine.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def chat(self, messages: Messages, **settings: Any) -> str:
        """The text of the answer to a question, or to a list of messages."""
        return "".join(self.stream_chat(messages, **settings))

    def stream_chat(self, messages: Messages, **settings: Any) -> Generator[str, None, None]:
        if settings.get("tools"):
            raise RequestError("chat gives only text. For tool calls, use respond.", "tools")
        request = chat_request(messages, **settings)
        return self._text(self.prepare(request), request)

    def respond(self, messages: Messages, **settings: Any) -> Answer:
        """The answer with its reasoning, tool calls, finish reason and usage."""
        return self.generate(chat_request(messages, **settings))[0]

    def complete(self, prompt: str | Sequence[int], **settings: Any) -> str:
        """The text that follows `prompt`."""
        request = completion_request(prompt, **settings)
        return "".join(self._text(self.prepare(request), request))

    def score(self, text: str, context: str = "", *, adapter: str | None = None) -> float:
        """The natural logarithm of the probability of `text` after `context`."""
        before = self.text_prompt(context, parse_special=False)
        whole = self.text_prompt(context + text, parse_special=False)
        if not context:
            whole = before + self.tokenizer.encode(text)
        # A token that spans the joint is scored with `text`.
        start = common_prefix(before, whole)
        if start == 0:
            whole, start = self.text_prompt("") + whole, 1
        result = self.run([Request(whole, max_tokens=0, score_from=start, adapter=adapter)])[0]
        return sum(score.logprob for score in result.prompt_scores)

    def assets_for(self, adapter: str | None) -> Assets:
        """An adapter may bring its own template, end tokens and sampling defaults."""
        check_adapter(adapter, self.adapters)
        return self._assets[adapter]

    def prepare(self, request: GenerationRequest) -> Generation:
        """Tokenise, and build what the engine and the parsers need. It submits nothing."""
        assets = self.assets_for(request.adapter)
        if isinstance(request, ChatRequest):
            return prepare_chat(request, assets, self.info.context)
        assert isinstance(request, CompletionRequest)
        return prepare_completion(request, assets)

    def stream(self, generation: Generation) -> Generator[tuple[int, AnswerEvent], None, None]:
        """Each event as it comes, with its choice. Closing the iterator cancels the rest."""
        with closing(self.events(generation.requests)) as events:
            for index, event in events:
                yield from generation.read(index, event)

    def generate(self, request: GenerationRequest) -> list[Answer]:
        """An answer for each choice."""
        generation = self.prepare(request)
        for index, result in enumerate(self.run(generation.requests)):
            generation.read(index, result)
        return generation.answers

    def submit(self, request: GenerationRequest) -> Future[list[Answer]]:
        """As `generate`, without waiting."""
        generation = self.prepare(request)
        future: Future[list[Answer]] = Future()
        future.set_running_or_notify_cancel()
        results: defaultdict[int, Result] = defaultdict(Result)
        ended: list[int] = []

        def receive(event: Event) -> None:
            results[event.id].add(event)
            if event.finish == "error" and not future.done():
                future.set_exception(self._error(event))
            if event.finish:
                ended.append(event.id)
            if len(ended) == len(generation.requests) and not future.done():
                for index, number in enumerate(sorted(ended)):
                    generation.read(index, results[number])
                future.set_result(generation.answers)

        self.engine.submit(generation.requests, receive)
        return future

    def prompt(self, request: ChatRequest) -> list[int]:
        return chat_turn(request, self.assets_for(request.adapter), self.info.context, request.messages).prompt

    def chat_prompt(self, messages: Messages) -> list[int]:
        return self.prompt(chat_request(messages))

    def text_prompt(self, text: str, parse_special: bool | None = None) -> list[int]:
        return text_prompt(text, self.assets, parse_special)

    def request(self, prompt: Sequence[int], **settings: Any) -> Request:
        """For `run`. It takes the settings of `complete`, and `choice`, `continues` and `score_from` of `Request`."""
        own = {name: settings.pop(name) for name in ("choice", "continues", "score_from") if name in settings}
        request = _neutral_request(GenerationRequest, settings)
        return replace(engine_request(request, self.assets_for(request.adapter), prompt), **own)

    def run(self, requests: Sequence[Request]) -> list[Result]:
        """Run the requests together and wait for all."""
        results = [Result() for _ in requests]
        for index, event in self.events(requests):
            results[index].add(event)
        return results

    def events(self, requests: Sequence[Request]) -> Generator[tuple[int, Event], None, None]:
        """Each of the engine's events as it comes, with its request's index. Closing the iterator cancels the rest."""
        inbox: queue.SimpleQueue[Event] = queue.SimpleQueue()
        ids = self.engine.submit(requests, inbox.put)
        try:
            unfinished = len(ids)
            while unfinished:
                event = inbox.get()
                if event.finish == "error":
                    raise self._error(event)
                unfinished -= event.finish is not None
                yield event.id - ids[0], event
        finally:
            self.engine.cancel(ids)

    def _error(self, event: Event) -> PapaganError:
        if event.param:
            return RequestError(event.error or "", event.param)
        return EngineStopped(event.error) if self.engine.stopped.is_set() else PapaganError(event.error)

    def _text(self, generation: Generation, request: GenerationRequest) -> Generator[str, None, None]:
        with closing(self.stream(generation)) as events:
            yield from (event.text for _, event in events if isinstance(event, Text))
        check_whole(generation.answers[0], request)


def load(model: str | Path, **options: Any) -> Any:
    """Run `model`: a folder, a GGUF file, a hub id or an alias. `options` are the fields of `Options`.

    It gives a `Model`, or an `Encoder` for an embedding model or a reranker.
    """
    unknown = options.keys() - {each.name for each in fields(Options)}
    if unknown:
        raise PapaganError(f"{min(unknown)} is not an option of load.")
    return open_model(model, Options(**options))


def open_model(model: str | Path, options: Options, *, own_process: bool = False) -> "Model | Encoder":
    from papagan.encoders import Encoder, is_encoder  # NumPy, which a server's HTTP process can do without

    path = locate(model)
    if is_encoder(path):
        return Encoder(path, options, process=own_process)
    loaded = Model(path, options, own_process=own_process)
    loaded.name = str(model)
    return loaded


def chat_request(messages: Messages, **settings: Any) -> ChatRequest:
    """From the keywords of `Model.respond`. Messages, tools and tool_choice may be in OpenAI's form."""
    settings["tools"] = as_tools(settings.get("tools"))
    choice = settings.get("tool_choice")
    if isinstance(choice, Mapping):
        function = choice.get("function", choice)
        if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
            raise RequestError("A tool_choice that is an object must name a function.", "tool_choice")
        settings |= {"tool_choice": "required", "tool_name": function["name"]}
    if "chat_template_kwargs" in settings:
        settings["template_kwargs"] = settings.pop("chat_template_kwargs")
    return _neutral_request(ChatRequest, settings | {"messages": as_messages(messages)})


def completion_request(prompt: str | Sequence[int], **settings: Any) -> CompletionRequest:
    return _neutral_request(CompletionRequest, settings | {"prompts": [prompt]})


def check_whole(answer: Answer, request: GenerationRequest) -> None:
    """Text alone cannot show that it was cut off before it fitted its constraint."""
    if request.constraint is not None and (answer.finish_reason == "length" or answer.stop is not None):
        cause = "Raise max_tokens, or shorten the prompt" if answer.stop is None else f"It met the stop {answer.stop!r}"
        raise IncompleteAnswer(f"The answer was cut off before it fitted its constraint. {cause}.", answer.text)


def _neutral_request(kind: type[R], settings: Mapping[str, Any]) -> R:
    given = {name: value for name, value in settings.items() if value is not None}
    sampling = {each.name: given.pop(each.name) for each in fields(Sampling) if each.name in given}
    constraints = [make(given.pop(name)) for name, make in _CONSTRAINTS.items() if name in given]
    if len(constraints) > 1:
        raise RequestError(f"Give only one of {', '.join(_CONSTRAINTS)}.", "constraint")
    if constraints:
        given["constraint"] = constraints[0]
    if isinstance(given.get("stop"), str):
        given["stop"] = [given["stop"]]
    if isinstance(given.get("logprobs"), bool):
        given["logprobs"] = 0 if given["logprobs"] else None
    unknown = given.keys() - ({each.name for each in fields(kind)} - {"sampling", "n"})
    if unknown:
        raise RequestError(f"{min(unknown)} is not a setting of this method.", min(unknown))
    given.setdefault("owner", None)
    return kind(sampling=sampling, **given)


def _start(path: Path, options: Options, own_process: bool) -> tuple[Engine, dict[str | None, Assets]]:
    # Tokenizers do not pickle, so a process of its own reads the assets too, while this one does.
    base = None if own_process else read_assets(path, options.chat_template)
    build = partial(build_scheduler, path, options, base)
    engine = Engine(build, max_queue=options.max_queue, own_process=own_process, adapters=list(options.adapters))
    try:
        assets = assets_by_adapter(base or read_assets(path, options.chat_template), options)
        engine.wait_until_loaded()
    except BaseException:
        engine.abort()
        raise
    engine.check_constraint = partial(_check_constraint, assets)
    return engine, assets


def _check_constraint(assets: Mapping[str | None, Assets], constraint: Constraint, adapter: str | None) -> None:
    from papagan.engine.grammar import validate  # llguidance loads only when it is needed

    validate(constraint, assets[adapter].tokenizer, assets[adapter].end_ids)
