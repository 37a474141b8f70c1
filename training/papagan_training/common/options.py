"""Arguments and options that several commands take. Only typer is imported, so that `--help` stays quick."""

from typing import Annotated

import typer

INPUTS_HELP = "Files, folders, globs or hf:OWNER/NAME data sets."
Inputs = Annotated[list[str], typer.Argument(metavar="INPUT...", help=INPUTS_HELP)]
Weights = Annotated[
    list[str] | None, typer.Option("--weight", metavar="SOURCE=W", help="Count a source W times. May be repeated.")
]
TextField = Annotated[str | None, typer.Option(help="The field or column that holds the text.")]
Encoding = Annotated[str, typer.Option(help="The encoding of the input files.")]
Device = Annotated[str | None, typer.Option(help="auto, cpu, mps, cuda or cuda:N. [default: auto]")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
