"""The `papagan` command. Each package adds its commands through the `papagan.commands` entry points."""

import io
import logging
import os
import sys
from importlib.metadata import entry_points, version
from typing import Annotated

import typer

from papagan.errors import PapaganError


def _print_version(asked: bool) -> None:
    if asked:
        print(version("papagan"))
        raise typer.Exit


def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Serve a small Turkish language model, and make one from raw text."""


def build_app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_options)
    commands = entry_points(group="papagan.commands")
    # Only the named command is imported, so that none slows the start of another.
    for entry in [entry for entry in commands if [entry.name] == arguments[:1]] or commands:
        command = entry.load()
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=entry.name)
        else:
            app.command(entry.name)(command)
    return app


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console that lacks a letter must not cost the whole result
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    for package in ("papagan", "papagan_server", "papagan_training"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        logger.propagate = False
    try:
        build_app(sys.argv[1:])(prog_name="papagan")
    except (PapaganError, OSError) as error:
        sys.exit(f"Error: {error}")
