"""`papagan eval`."""

from pathlib import Path
from typing import Annotated

import typer

from papagan.errors import needs_extra
from papagan_training.common.options import Encoding, Json, TextField


def evaluate(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help="Models, or run folders for all of their checkpoints.")
    ],
    tasks: Annotated[
        list[str],
        typer.Option(
            "--task",
            help="card, perplexity, turblimp, xcopa, exams, xquad, belebele, turkishmmlu, kobest, kobest-NAME, "
            "or your own test: a sheet of Soru;A;B;C;D;Cevap or of Soru;Cevap. One or several.",
        ),
    ],
    data: Annotated[list[str] | None, typer.Option(help="The benchmarks' folder or file. [default: the hub]")] = None,
    text: Annotated[list[str] | None, typer.Option(help="For perplexity: a file, folder, glob or hf: name.")] = None,
    shots: Annotated[list[str] | None, typer.Option(help="Such as 0,5. [default: 0; kobest: 0,5,10,50]")] = None,
    same_shots: Annotated[bool, typer.Option("--same-shots", help="One draw of shots for all items: faster.")] = False,
    limit: Annotated[int | None, typer.Option(help="Only the first N items of each task.")] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the JSON, the plot and each item's result.")] = None,
    details: Annotated[bool, typer.Option("--details", help="Add subjects, sources and every wrong row.")] = False,
    seed: Annotated[int | None, typer.Option(help="For shots and sampling. [default: 1234]")] = None,
    backend: Annotated[str, typer.Option(help="auto, native, torch or llamacpp.")] = "auto",
    device: Annotated[str, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")] = "auto",
    dtype: Annotated[str, typer.Option(help="auto, float32, bfloat16 or float16.")] = "auto",
    max_context: Annotated[int | None, typer.Option(help="Tokens. [default: the model's own, up to 8192]")] = None,
    threads: Annotated[int | None, typer.Option(help="CPU threads. [default: the physical cores]")] = None,
    chat_template: Annotated[str | None, typer.Option(help="A Jinja file, or papagan, to ask questions with.")] = None,
    text_field: TextField = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Score models on your own test or on Turkish and Korean tasks, side by side."""
    with needs_extra("train"):
        from papagan_training.common.display import print_json
        from papagan_training.common.settings import from_options
        from papagan_training.evaluate import run
        from papagan_training.evaluate.settings import EvalSettings
        from papagan_training.evaluate.table import print_report

        if out:  # missed now, not after hours of scoring
            import matplotlib  # noqa: F401

    settings = from_options(
        EvalSettings,
        models=models,
        tasks=[name for each in tasks for name in ([each] if Path(each).is_file() else each.split(","))],
        data=data,
        text=text,
        shots=",".join(shots).split(",") if shots else None,
        same_shots=same_shots,
        limit=limit,
        seed=seed,
        backend=backend,
        device=device,
        dtype=dtype,
        max_context=max_context,
        threads=threads,
        chat_template=chat_template,
        text_field=text_field,
        encoding=encoding,
    )
    report = run.evaluate(settings, out)
    if as_json:
        return print_json(report)
    print_report(report, details=details)
    if out:
        print(f"{out} holds results.json, plot.png and, in scores/, each item's result.")
