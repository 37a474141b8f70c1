"""`papagan convert` and `papagan push`."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from papagan.errors import needs_extra
from papagan_training.common.options import Json

log = logging.getLogger(__name__)


def convert(
    source: Annotated[str, typer.Argument(help="A model, a run, a checkpoint, or a GPT-NeoX global_stepN folder.")],
    out: Annotated[Path, typer.Argument(help="A new model folder, or a new file that ends in .gguf.")],
    quantize: Annotated[
        str | None,
        typer.Option(metavar="TYPE", help="A GGUF's type: F16 (the default), F32, BF16, Q8_0, Q4_K_M and others."),
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(help="A folder's type: float32, bfloat16 or float16. By default the source's own.")
    ] = None,
    adapter: Annotated[Path | None, typer.Option(help="A peft LoRA folder to merge into the weights.")] = None,
    chat_template: Annotated[str | None, typer.Option(help="A Jinja file to store in the model, or 'papagan'.")] = None,
    map_file: Annotated[
        Path | None, typer.Option("--map", help="A JSON file that says how to read a checkpoint in its own layout.")
    ] = None,
    tokenizer: Annotated[
        str | None, typer.Option(help="For a GPT-NeoX checkpoint: a tokenizer file, a folder or a hub id.")
    ] = None,
    neox_config: Annotated[
        list[Path] | None, typer.Option(help="Its training YAML, if not in configs/. May be repeated.")
    ] = None,
    text: Annotated[
        Path | None, typer.Option(help="Text on which to measure the change in perplexity, up to 8,192 tokens of it.")
    ] = None,
    encoding: Annotated[str, typer.Option(help="The encoding of --text.")] = "utf-8",
    as_json: Json = False,
) -> None:
    """Write a model as a Hugging Face folder or as a GGUF file."""
    with needs_extra("train"):
        from papagan_training.common.display import print_json
        from papagan_training.common.settings import from_options
        from papagan_training.convert.export import convert as run
        from papagan_training.convert.settings import ConvertSettings

    settings = from_options(
        ConvertSettings,
        quantize=quantize,
        dtype=dtype,
        adapter=adapter,
        chat_template=chat_template,
        map=map_file,
        tokenizer=tokenizer,
        neox_config=neox_config,
        text=text,
        encoding=encoding,
    )
    report = run(source, out, settings)
    for warning in report.warnings:
        log.warning("Warning: %s", warning)
    if as_json:
        return print_json(asdict(report) | {"out": str(out), "modelfile": report.modelfile and str(report.modelfile)})
    print(f"Wrote {out}: {report.kind}, {_size(report.bytes)}, read back and checked.")
    found = report.perplexity
    if found:
        print(
            f"Perplexity on {found.tokens:,} tokens of {text or 'the built-in passage'}: {found.before:,.2f} before, "
            f"{found.after:,.2f} after ({found.change:+.2%} ± {found.standard_error:.2%})."
        )
    if report.modelfile:
        print(f"For Ollama: ollama create NAME -f {report.modelfile}")


def push(
    model: Annotated[str, typer.Argument(help="A model folder, a run folder or a GGUF file.")],
    repo: Annotated[str, typer.Argument(help="The repository on the hub, as owner/name.")],
    public: Annotated[bool, typer.Option("--public", help="Let anyone see it. Without this it is private.")] = False,
    gguf: Annotated[list[Path] | None, typer.Option(help="A GGUF to upload with it. May be repeated.")] = None,
    scores: Annotated[
        list[Path] | None, typer.Option(help="What `papagan eval --json` printed, for the card. May be repeated.")
    ] = None,
    license_id: Annotated[
        str | None, typer.Option("--license", help="The weights' licence, such as apache-2.0.")
    ] = None,
    language: Annotated[list[str] | None, typer.Option(help="A language code for the card, such as tr.")] = None,
    card: Annotated[
        Path | None, typer.Option(help="A model card, in place of the folder's README.md or a generated one.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the files and show the card; send nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Upload a model and its model card to the Hugging Face hub."""
    with needs_extra("train"):
        from papagan_training.common.display import print_json, print_table
        from papagan_training.common.settings import from_options
        from papagan_training.convert.push import PushSettings
        from papagan_training.convert.push import push as run

    settings = from_options(
        PushSettings,
        public=public,
        gguf=gguf,
        scores=scores,
        license=license_id,
        language=language,
        card=card,
        dry_run=dry_run,
    )
    upload = run(model, repo, settings)
    if as_json:
        return print_json(asdict(upload))
    if dry_run:
        print(upload.card)
    print_table(["File", "Size"], [[name, _size(size)] for name, size in upload.files.items()])
    for name in upload.removed:
        print(f"Removed {name}, which an earlier upload left. It stays in the repository's history.")
    seen = "public" if upload.public else "private"
    print(f"\nNothing was sent. {repo} would be {seen}." if dry_run else f"\nUploaded to {upload.url} ({seen}).")


def _size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count, precision=2)
