"""The arguments that `serve` and `doctor` read alike, from the command line or from PAPAGAN_ variables."""

import os
from typing import Any

import typer

from papagan.errors import PapaganError


def option(name: str, help: str, *, switch: bool = False, **more: Any) -> Any:
    """`--some-name`, which is also the variable PAPAGAN_SOME_NAME."""
    flags = f"--{name}/--no-{name}" if switch else f"--{name}"
    return typer.Option(flags, envvar="PAPAGAN_" + name.upper().replace("-", "_"), help=help, **more)


def unsplit(values: list[str] | None, variable: str) -> list[str]:
    """A variable's value whole, if `values` are the words that the parser has cut it into."""
    whole = os.environ.get(variable, "")
    return [whole] if values and values == whole.split() else values or []


def locations(values: list[str] | None, variable: str) -> list[str]:
    """A variable holds several, parted by spaces, unless all of it is one path."""
    whole = unsplit(values, variable)
    one_path = len(whole) == 1 and (is_local(whole[0]) or is_local(whole[0].partition("=")[2]))
    return [value for value in (whole if one_path else values or []) if value]


def is_local(location: str) -> bool:
    return os.path.exists(os.path.expanduser(location))  # noqa: PTH110, PTH111 (pathlib raises for a long name)


def split_name(text: str) -> tuple[str, str]:
    """Of `NAME=MODEL`: the name, which may be empty, and the rest. A path such as `runs/lr=0.1` has no name."""
    name, equals, location = text.partition("=")
    if not equals or is_local(text):
        return "", text
    if not name or not location:
        raise PapaganError(f"'{text}' needs a name before the = and a model after it.")
    return name, location
