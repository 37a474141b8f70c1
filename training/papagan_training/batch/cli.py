"""`papagan batch`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from papagan import option_types as option
from papagan.errors import PapaganError
from papagan.options import Options
from papagan_training.common.options import Encoding


def batch(
    context: typer.Context,
    model: option.ModelName,
    source: Annotated[Path, typer.Argument(metavar="IN", help="OpenAI's batch lines, or a table for --prompt.")],
    out: Annotated[Path, typer.Option(help="The answers: .jsonl, or for a table also .csv, .tsv or .xlsx.")],
    prompt: Annotated[
        str | None, typer.Option("--prompt", "--template", help="For each row of a table, with {column} for its cell.")
    ] = None,
    prompt_file: Annotated[Path | None, typer.Option(help="A file that holds the prompt.")] = None,
    system: Annotated[str | None, typer.Option(help="Instructions that precede each row's prompt.")] = None,
    choice: Annotated[list[str] | None, typer.Option(help="An answer that is allowed. Repeat it for more.")] = None,
    regex: Annotated[str | None, typer.Option(help="A regular expression that answers must match.")] = None,
    json_schema: Annotated[Path | None, typer.Option(help="A file with the schema that answers must fit.")] = None,
    temperature: option.Temperature = None,
    max_tokens: option.MaxTokens = None,
    seed: option.Seed = None,
    encoding: Encoding = "utf-8",
    adapter: option.Adapter = None,
    chat_template: option.ChatTemplate = None,
    backend: option.Backend = Options.backend,
    device: option.Device = Options.device,
    dtype: option.Dtype = Options.dtype,
    quantize: option.Quantize = None,
    max_context: option.MaxContext = None,
    max_sequences: Annotated[int, typer.Option(help="Answers that run at once.")] = Options.max_sequences,
    cache_tokens: option.CacheTokens = None,
    threads: option.Threads = None,
    gpu_memory: option.GpuMemory = Options.gpu_memory,
    drafts: option.Drafts = Options.drafts,
    kernels: option.Kernels = Options.kernels,
) -> None:
    """Answer a file of requests, or each row of a sheet. Run it again to go on after a stop."""
    from papagan.api import open_model
    from papagan.checkpoint.locate import locate
    from papagan.files import read_json, read_text
    from papagan_training.batch.openai_lines import OpenAiLines
    from papagan_training.batch.run import Format, run_batch
    from papagan_training.batch.sheets import Sheet
    from papagan_training.common.display import resumable

    options = option.model_options(context.params)
    for name, text in {"--prompt": prompt, "--system": system, "--regex": regex}.items():
        option.check_decoded(name, text)
    option.check_decoded("--choice", *choice or ())
    if not source.is_file():
        raise PapaganError(f"{source} is not a file.")
    if out.exists() and out.samefile(source):
        raise PapaganError("--out is the input, which is never replaced. Name a new file.")
    if prompt is not None and prompt_file is not None:
        raise PapaganError("Give either --prompt or --prompt-file.")
    if prompt_file is not None:
        prompt = read_text(prompt_file).strip()
    given: dict[str, Any] = {"temperature": temperature, "max_tokens": max_tokens, "seed": seed}
    given |= {"choices": choice or None, "regex": regex, "json_schema": json_schema and read_json(json_schema)}
    settings = {name: value for name, value in given.items() if value is not None}
    if adapter is not None:
        settings["adapter"] = option.ADAPTER
    kind: Format
    if prompt is not None:
        kind = Sheet(source, encoding, out, prompt, system, settings)
    elif system or choice or regex or json_schema:
        raise PapaganError("--system, --choice, --regex and --json-schema go with --prompt. A batch line has its own.")
    else:
        kind = OpenAiLines(source, encoding, out, Path(model).name if Path(model).exists() else model, settings)
    path = locate(model)
    decisive = given | {"model": _identity(path), "adapter": adapter and _identity(adapter), "input": source.name}
    decisive |= {"prompt": prompt, "system": system, "chat_template": chat_template, "quantize": quantize}
    with resumable():
        report = run_batch(kind, lambda: open_model(path, options, own_process=True), out, decisive)
    for failure in report.first_failures:
        print(failure, file=sys.stderr)
    resumed = f", {report.resumed:,} of them in an earlier run" if report.resumed else ""
    print(
        f"Answered {report.rows - report.failed:,} of {report.rows:,} rows in {report.seconds:,.1f} s{resumed}: {out}"
    )
    if report.failed == report.rows:
        raise PapaganError("Every row failed.")
    if report.failed:
        print(f"{report.failed:,} failed. Mend them and run this again: only they are answered anew.", file=sys.stderr)


def _identity(path: Path) -> list[list[Any]]:
    """Changes when the weights do, without reading them."""
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    return [[file.name, file.stat().st_size, int(file.stat().st_mtime)] for file in files]
