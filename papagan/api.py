"""`papagan.load`: a running model for Python programs, the terminal, the server and evaluation."""

import queue
import weakref
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, Self

from papagan.backends import build_scheduler
from papagan.checkpoint.locate import locate
from papagan.engine.client import Engine
from papagan.engine.constraint import Constraint
from papagan.engine.request import Event, Request, Result
from papagan.errors import PapaganError, RequestError
from papagan.formats.assets import Assets, read_assets
from papagan.options import Options
from papagan.sampling import Sampling
from papagan.text.messages import Message, as_messages
from papagan.tokenizer import common_prefix

Messages = str | Iterable[Message | Mapping[str, str]]


class _ConstraintCheck:
    def __init__(self, assets: Assets) -> None:
        self._assets = assets
        self._vocabulary: Any = None

    def __call__(self, constraint: Constraint) -> None:
        from papagan.engine.grammar import grammar_vocabulary, validate

        self._vocabulary = self._vocabulary or grammar_vocabulary(self._assets.tokenizer, self._assets.end_ids)
        validate(constraint, self._vocabulary)


class Model:
    """Safe to share between threads; their requests are batched together."""

    def __init__(self, model: str | Path, options: Options, *, own_process: bool = False) -> None:
        self.name = str(model)
        self.path = locate(model)
        self.assets = read_assets(self.path, options.chat_template)
        self.tokenizer = self.assets.tokenizer
        # A process of its own reads the assets again: tokenizers do not pickle.
        build = partial(build_scheduler, self.path, options, None if own_process else self.assets)
        self.engine = Engine(build, max_queue=options.max_queue, own_process=own_process, adapters=options.adapters)
        self.info = self.engine.wait_until_loaded()
        self.engine.check_constraint = _ConstraintCheck(self.assets)
        self.close = weakref.finalize(self, self.engine.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def chat(self, messages: Messages, **settings: Any) -> str:
        """The answer to a question, or to a list of messages. `settings` are those of `request`."""
        return "".join(self.stream_chat(messages, **settings))

    def stream_chat(self, messages: Messages, **settings: Any) -> Generator[str, None, None]:
        request = self.request(self.chat_prompt(messages), **settings)
        return (event.text for _, event in self.events([request]) if event.text)

    def complete(self, prompt: str | Sequence[int], **settings: Any) -> str:
        """The text that follows `prompt`."""
        ids = self.text_prompt(prompt) if isinstance(prompt, str) else prompt
        return self.run([self.request(ids, continues=True, **settings)])[0].text

    def score(self, text: str, context: str = "") -> float:
        """The natural logarithm of the probability of `text` after `context`."""
        before = self.text_prompt(context)
        whole = self.text_prompt(context + text) if context else before + self.tokenizer.encode(text)
        # A token that spans the joint is scored with `text`.
        start = common_prefix(before, whole)
        if start == 0:
            whole, start = self.text_prompt("") + whole, 1
        result = self.run([Request(whole, max_tokens=0, score_from=start)])[0]
        return sum(score.logprob for score in result.prompt_scores)

    def chat_prompt(self, messages: Messages) -> list[int]:
        if self.assets.template is None:
            raise RequestError(
                "This is a base model with no chat template, so it cannot chat. "
                "Use text completion (/v1/completions), or give it a template with --chat-template.",
                "messages",
            )
        return self.assets.template.prompt(as_messages(messages))

    def text_prompt(self, text: str) -> list[int]:
        """Empty text becomes the token that starts a document."""
        start = self.tokenizer.eos_id if self.tokenizer.bos_id is None else self.tokenizer.bos_id
        return self.tokenizer.encode_prompt(text) or ([] if start is None else [start])

    def request(self, prompt: Sequence[int], **settings: Any) -> Request:
        """`settings` are the fields of `Sampling`, over the model's defaults, and those of `Request`."""
        sampling = {f.name: settings.pop(f.name) for f in fields(Sampling) if f.name in settings}
        if isinstance(settings.get("stop"), str):
            settings["stop"] = [settings["stop"]]
        schema = settings.pop("json_schema", None)
        if schema is not None:
            settings["constraint"] = Constraint.json(schema)
        given = {name: value for name, value in settings.items() if value is not None}
        return Request(prompt, self.assets.defaults.but(**sampling), **given)

    def run(self, requests: Sequence[Request]) -> list[Result]:
        """Run the requests together and wait for all."""
        results = [Result() for _ in requests]
        for index, event in self.events(requests):
            results[index].add(event)
        return results

    def events(self, requests: Sequence[Request]) -> Iterator[tuple[int, Event]]:
        """Each event as it comes, with its request's index. Closing the iterator cancels the rest."""
        inbox: queue.SimpleQueue[Event] = queue.SimpleQueue()
        ids = self.engine.submit(requests, inbox.put)
        try:
            unfinished = len(ids)
            while unfinished:
                event = inbox.get()
                if event.finish == "error":
                    raise PapaganError(event.error)
                unfinished -= event.finish is not None
                yield event.id - ids[0], event
        finally:
            self.engine.cancel(ids)


def load(model: str | Path, **options: Any) -> Model:
    """Run `model`: a folder, a GGUF file, a hub id or an alias. `options` are the fields of `Options`."""
    return Model(model, Options(**options))
