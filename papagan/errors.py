"""Errors whose message is meant for the user. The command line prints them without a traceback."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

COMPOSE_GGUF_ADVICE = "With Docker Compose, set PAPAGAN_BUILD_GGUF=1 and run docker compose up --build."


class PapaganError(Exception):
    """Something the user can put right; the message names the cause."""


class RequestError(PapaganError):
    """One request cannot be served as it stands. `param` names the field at fault."""

    def __init__(self, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.param = param
        self.code = code


class IncompleteAnswer(PapaganError):
    """An answer ended before it fitted its constraint. `text` is what it had written."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class QueueFull(PapaganError):
    """The engine holds as many waiting requests as it may."""


class KernelsFailed(PapaganError):
    """One of our GPU kernels left this process unable to use the device. A new one can run without them."""


class EngineStopped(PapaganError):
    """The engine was closed, or its device failed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional part, so that a missing package names the extra that brings it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(extra, error.name) from error


def missing_extra(extra: str, module: str | None) -> PapaganError:
    # This interpreter's pip finds Papağan installed, from wherever it came, and adds only the extra.
    command = f'{shlex.quote(sys.executable)} -m pip install "papagan[{extra}]"'
    if extra == "gguf" and sys.platform == "linux":  # GCC 12 would miscompile llama.cpp's AMX code
        command = f'CXXFLAGS="-fno-tree-dse -fno-dse" {command}'
    advice = f"Run: {command}" + (f"\n{COMPOSE_GGUF_ADVICE}" if extra == "gguf" else "")
    return PapaganError(f"This needs the '{extra}' extra ({module} is not installed). {advice}")
