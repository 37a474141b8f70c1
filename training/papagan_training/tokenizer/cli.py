"""`papagan tokenizer`: train, extend and compare."""

from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from papagan.errors import PapaganError
from papagan_training.common.options import INPUTS_HELP, Encoding, Inputs, Json, TextField, Weights

app = typer.Typer(no_args_is_help=True, help="Train a tokenizer, extend a model's, or compare several.")

Sample = Annotated[str | None, typer.Option(help="The most characters to learn from. [default: 200M]")]
Seed = Annotated[int, typer.Option(help="Decides the sample.")]
AllowSmaller = Annotated[bool, typer.Option("--allow-smaller", help="Accept fewer pieces from a short text.")]


@app.command()
def train(
    inputs: Inputs,
    out: Annotated[Path, typer.Option(help="The tokenizer folder to make.")],
    style: Annotated[str, typer.Option(help="papagan (SentencePiece BPE) or polyglot (Korean morphemes).")] = "papagan",
    vocab_size: Annotated[
        int | None, typer.Option(help="Pieces. [default: 32000; polyglot: 30000 and 3 masks]")
    ] = None,
    allow_smaller: AllowSmaller = False,
    sample: Sample = None,
    weights: Weights = None,
    seed: Seed = 0,
    text_field: TextField = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Train a tokenizer on an even sample of the text."""
    from papagan_training.common.settings import from_options, parse_weights
    from papagan_training.tokenizer.train import TokenizerSettings, train_tokenizer

    settings = from_options(
        TokenizerSettings,
        inputs=inputs,
        style=style,
        vocab_size=vocab_size,
        allow_smaller=allow_smaller,
        sample=sample,
        weights=parse_weights(weights),
        seed=seed,
        text_field=text_field,
        encoding=encoding,
    )
    report = train_tokenizer(settings, out)
    _print_report(report, as_json, f"{out} holds a tokenizer of {report['vocab_size']:,} pieces.")


@app.command()
def extend(
    model: Annotated[str, typer.Argument(help="A model folder, a hub id or an alias.")],
    inputs: Inputs,
    add: Annotated[int, typer.Option(help="How many pieces to add.")],
    out: Annotated[Path, typer.Option(help="The model folder to make.")],
    allow_smaller: AllowSmaller = False,
    sample: Sample = None,
    weights: Weights = None,
    seed: Seed = 0,
    text_field: TextField = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Give a model new pieces, learnt from the text. Then teach it them with `papagan pretrain --init`."""
    from papagan_training.common.settings import from_options, parse_weights
    from papagan_training.tokenizer.extend import ExtendSettings, extend_model

    settings = from_options(
        ExtendSettings,
        model=model,
        inputs=inputs,
        add=add,
        allow_smaller=allow_smaller,
        sample=sample,
        weights=parse_weights(weights),
        seed=seed,
        text_field=text_field,
        encoding=encoding,
    )
    report = extend_model(settings, out)
    before, after = report["characters_per_token"].values()
    summary = (
        f"{out} holds the model with {report['added']:,} new pieces. On this text a token has {after:.2f} characters, "
        f"against {before:.2f} before.\nThe model has yet to learn them: pack text with --tokenizer {out}, "
        f"then run papagan pretrain with --init {out}."
    )
    _print_report(report, as_json, summary)


def _print_report(report: dict[str, Any], as_json: bool, summary: str) -> None:
    from papagan_training.common.display import print_json, print_table

    if as_json:
        return print_json(report)
    rows = [[name, f"{count['read']:,}", f"{count['used']:,}"] for name, count in report["sources"].items()]
    print_table(["Source", "Characters read", "Used"], rows)
    print(f"\n{summary}")


@app.command()
def compare(
    tokenizers: Annotated[
        list[str],
        typer.Option(
            "--tokenizer", "-t", help="A folder, a file, a hub id or a tiktoken name such as cl100k. May be repeated."
        ),
    ],
    inputs: Annotated[list[str] | None, typer.Argument(metavar="[INPUT]...", help=INPUTS_HELP)] = None,
    text: Annotated[str | None, typer.Option(help="A text to compare on, given directly.")] = None,
    by_source: Annotated[bool, typer.Option("--by-source", help="Add rows for each source.")] = False,
    text_field: TextField = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Characters a token and tokens a word, for any tokenizers on the same text."""
    from papagan_training.common.display import print_json, print_table
    from papagan_training.common.readers import expand_inputs
    from papagan_training.common.sources import read_texts
    from papagan_training.tokenizer.compare import compare as count

    if not inputs and not text:
        raise PapaganError("Name the files to compare on, or give --text.")
    texts = read_texts(expand_inputs(inputs), text_field, encoding) if inputs else ()
    rows = count(tokenizers, chain([("--text", text)] if text else [], texts))
    rows = [row for row in rows if by_source or row.source is None]
    if as_json:
        return print_json([asdict(row) for row in rows])
    print_table(
        ["Text", "Tokenizer", "Pieces", "Tokens", "Unknown", "Characters a token", "Tokens a word"],
        [
            [
                row.source or "all",
                row.tokenizer,
                *(f"{number:,}" for number in (row.vocab_size, row.tokens, row.unknown_tokens)),
                *(f"{ratio:.2f}" for ratio in (row.characters_per_token, row.tokens_per_word)),
            ]
            for row in rows
        ],
        names=2,
    )
