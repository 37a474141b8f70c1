"""`papagan chat`: a conversation in the terminal."""

import io
import re
import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from papagan import option_types as option
from papagan.errors import RequestError
from papagan.options import DEFAULT_MODEL, Options

if TYPE_CHECKING:
    from papagan.api import Model
    from papagan.generation import ChatRequest
    from papagan.text.messages import Message

HELP = """\
/new     start again
/help    show this
/quit    leave, as Ctrl-D does
Ctrl-C stops an answer. To send text that begins with a slash, double the slash."""

# A model's output must not steer the terminal.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COMMAND = re.compile(r"/[a-z?]+")


def chat(
    context: typer.Context,
    model: option.ModelName = DEFAULT_MODEL,
    system: Annotated[str | None, typer.Option(help="Instructions that open the conversation.")] = None,
    temperature: option.Temperature = None,
    max_tokens: option.MaxTokens = None,
    seed: option.Seed = None,
    adapter: option.Adapter = None,
    chat_template: option.ChatTemplate = None,
    backend: option.Backend = Options.backend,
    device: option.Device = Options.device,
    dtype: option.Dtype = Options.dtype,
    quantize: option.Quantize = None,
    max_context: option.MaxContext = None,
    cache_tokens: option.CacheTokens = None,
    threads: option.Threads = None,
    gpu_memory: option.GpuMemory = Options.gpu_memory,
    drafts: option.Drafts = Options.drafts,
    kernels: option.Kernels = Options.kernels,
) -> None:
    """Chat in the terminal. /help lists its commands."""
    from papagan.api import Model, chat_request
    from papagan.checkpoint.locate import MINI, MINI_NOTICE
    from papagan.text.messages import Message

    option.check_decoded("--system", system)
    settings = chat_request("?", temperature=temperature, max_tokens=max_tokens, seed=seed, truncate_history=True)
    settings = replace(settings, adapter=option.ADAPTER if adapter else None)
    with Model(model, option.model_options(context.params | {"max_sequences": 1})) as loaded:
        loaded.prepare(settings)  # refuse now, not after the first question
        if loaded.path == MINI:
            _notice(MINI_NOTICE.format(command="chat"))
        _notice(f"{loaded.info}\nType /help for the commands.")
        _converse(loaded, settings, [Message("system", system)] if system else [])


def _converse(model: "Model", settings: "ChatRequest", opening: list["Message"]) -> None:
    from papagan.text.messages import Message

    history = opening
    for line in _lines():
        if line in ("/quit", "/exit", "/bye"):
            return
        if line == "/new":
            history = opening
        elif _COMMAND.fullmatch(line):
            _notice(HELP if line in ("/help", "/?") else f"There is no command {line}.\n{HELP}")
        else:
            question = Message("user", line[1:] if line.startswith("//") else line)
            try:
                option.check_decoded("The line", line)
                history = _turn(model, replace(settings, messages=[*history, question]))
            except RequestError as error:
                _notice(f"Error: {error}")


def _lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 (gives input() editing and history)
    if isinstance(sys.stdin, io.TextIOWrapper):  # one unreadable line must not end the conversation
        sys.stdin.reconfigure(errors="surrogateescape")
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            line = input("> " if sys.stdin.isatty() else "").strip()
            if line:
                yield line


def _turn(model: "Model", request: "ChatRequest") -> list["Message"]:
    """Print the answer, and its reasoning on standard error. Returns the history that goes on."""
    from papagan.text.parser import Reasoning, Text

    generation = model.prepare(request)
    answer, dropped = generation.answers[0], generation.dropped_messages
    if dropped:
        _notice(f"[{dropped} old messages dropped to fit the context]")
    first: tuple[float, int] | None = None  # when the first text came, and how many tokens it took
    reasoning = False
    with suppress(KeyboardInterrupt), closing(model.stream(generation)) as events:
        for _, event in events:
            first = first or (time.perf_counter(), len(answer.tokens))
            if reasoning and not isinstance(event, Reasoning):
                _notice("\n")
            reasoning = isinstance(event, Reasoning)
            if isinstance(event, Text | Reasoning):
                text = _CONTROL_CHARACTERS.sub("", event.text)
                print(text, end="", flush=True, file=sys.stderr if reasoning else sys.stdout)
    print(flush=True)
    if first is not None and len(answer.tokens) > first[1]:
        speed = (len(answer.tokens) - first[1]) / (time.perf_counter() - first[0])
        ending = ", cut off at the limit" if answer.finish_reason == "length" else ""
        _notice(f"[{len(answer.tokens)} tokens, {speed:,.1f} tokens a second{ending}]")
    systems = [message for message in request.messages if message.role == "system"]
    return [*systems, *request.messages[len(systems) + dropped :], answer.message]


def _notice(text: str) -> None:
    print(text, file=sys.stderr)
