"""`papagan pack`."""

from pathlib import Path
from typing import Annotated

import typer

from papagan_training.common.options import Encoding, Inputs, Json, TextField, Weights


def pack(
    inputs: Inputs,
    tokenizer: Annotated[str, typer.Option(help="A tokenizer folder, a model folder or a hub id.")],
    out: Annotated[Path, typer.Option(help="The shard folder to make.")],
    validation: Annotated[
        float | None, typer.Option(help="The share of documents to hold out. [default: 0.01]")
    ] = None,
    weights: Weights = None,
    text_field: TextField = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Encode text into token shards for pretraining."""
    from papagan_training.common.display import print_json, print_table
    from papagan_training.common.settings import from_options, parse_weights
    from papagan_training.shards.pack import PackSettings
    from papagan_training.shards.pack import pack as run

    settings = from_options(
        PackSettings,
        inputs=inputs,
        tokenizer=tokenizer,
        validation=validation,
        weights=parse_weights(weights),
        text_field=text_field,
        encoding=encoding,
    )
    manifest = run(settings, out)
    if as_json:
        return print_json(manifest.model_dump())
    sources = manifest.sources
    epoch = sum(source.weight * source.train.tokens for source in sources.values())
    print_table(
        ["Source", "Documents", "Training tokens", "Validation tokens", "Weight", "Share of an epoch"],
        [
            [
                name,
                f"{source.train.documents + source.validation.documents:,}",
                f"{source.train.tokens:,}",
                f"{source.validation.tokens:,}",
                f"{source.weight:g}",
                f"{source.weight * source.train.tokens / (epoch or 1):.1%}",
            ]
            for name, source in sources.items()
        ],
    )
    print(f"\n{out} holds the shards. An epoch is {epoch:,.0f} tokens.")
