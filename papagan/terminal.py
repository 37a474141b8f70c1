"""`papagan chat`: a conversation in the terminal."""

import re
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from papagan.errors import RequestError
from papagan.options import DEFAULT_MODEL

if TYPE_CHECKING:
    from papagan.api import Model
    from papagan.text.messages import Message

# A model's output must not steer the terminal.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def chat(
    model: Annotated[str, typer.Argument(help="A folder, a .gguf file, a hub id or an alias.")] = DEFAULT_MODEL,
    system: Annotated[str | None, typer.Option(help="Instructions that open the conversation.")] = None,
    temperature: Annotated[float | None, typer.Option(help="0 is greedy. Default: the model's own.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest answer.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")] = "auto",
    dtype: Annotated[str, typer.Option(help="auto, float32, bfloat16 or float16.")] = "auto",
    quantize: Annotated[str | None, typer.Option(help="int8: run safetensors in 8 bits, on a CPU.")] = None,
    chat_template: Annotated[str | None, typer.Option(help="A Jinja file, or 'papagan'.")] = None,
) -> None:
    """Chat in the terminal. /new starts again, Ctrl-C stops an answer, Ctrl-D leaves."""
    from papagan.api import load
    from papagan.checkpoint.locate import MINI, MINI_NOTICE
    from papagan.text.messages import Message

    options = {"device": device, "dtype": dtype, "quantize": quantize, "chat_template": chat_template}
    with load(model, max_sequences=1, **options) as loaded:
        loaded.request(loaded.chat_prompt("?"), temperature=temperature)  # refuse now, not after the first question
        if loaded.path == MINI:
            print(MINI_NOTICE.format(command="chat"), file=sys.stderr)
        print(f"{loaded.info}\n/new starts again, Ctrl-C stops an answer, Ctrl-D leaves.", file=sys.stderr)
        opening = [Message("system", system)] if system else []
        history = opening
        for question in _questions():
            if question == "/new":
                history = opening
                continue
            try:
                history = _turn(
                    loaded, [*history, Message("user", question)], temperature=temperature, max_tokens=max_tokens
                )
            except RequestError as error:
                print(f"Error: {error}", file=sys.stderr)


def _questions() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 (gives input() editing and history)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            if question := input("> " if sys.stdin.isatty() else "").strip():
                yield question


def _turn(model: "Model", messages: list["Message"], **settings: Any) -> list["Message"]:
    from papagan.text.history import fit_history
    from papagan.text.messages import Message

    kept, _ = fit_history(messages, model.chat_prompt, model.info.context, settings["max_tokens"])
    if len(kept) < len(messages):
        print(f"[{len(messages) - len(kept)} old messages dropped to fit the context]", file=sys.stderr)
    answer = ""
    with suppress(KeyboardInterrupt), closing(model.stream_chat(kept, **settings)) as stream:
        for text in stream:
            answer += text
            print(_CONTROL_CHARACTERS.sub("", text), end="", flush=True)
    print()
    return [*kept, Message("assistant", answer)]
