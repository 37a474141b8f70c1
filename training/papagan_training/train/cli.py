"""`papagan pretrain`, `papagan sft` and `papagan dpo`."""

import logging
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from papagan.errors import PapaganError, needs_extra
from papagan_training.common.options import Device, Json
from papagan_training.train.launch import launch, launched

if TYPE_CHECKING:
    from papagan_training.train.job import Job
    from papagan_training.train.settings import SftSettings

Out = Annotated[Path | None, typer.Option(help="The run's folder. Run the same command again to resume.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting, such as optimizer.name=adamw.")
]
Rate = Annotated[float | None, typer.Option("--lr", help="The peak learning rate. [default: by the model's width]")]
Keep = Annotated[int | None, typer.Option(help="Checkpoints to keep beside the best. [default: 2]")]
Model = Annotated[str, typer.Argument(help="A model folder, a hub id or an alias.")]
Data = Annotated[list[str], typer.Argument(help="JSON, JSON Lines, CSV, Excel or Parquet files, or hf:OWNER/NAME.")]
Epochs = Annotated[int | None, typer.Option(help="Passes over the data. [default: chosen from the data]")]
Encoding = Annotated[str | None, typer.Option(help="Of text files, such as cp1254. [default: utf-8]")]
Config = Annotated[str | None, typer.Option(help="A YAML file of settings.")]
Processes = Annotated[int, typer.Option(min=1, help="Train in so many processes on this machine, one for each GPU.")]
TensorBoard = Annotated[bool, typer.Option("--tensorboard", help="Also log to RUN/tensorboard.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print parameters, memory, steps and expected time, and stop.")]


def pretrain(
    shards: Annotated[Path, typer.Argument(help="A folder from `papagan pack`.")],
    out: Out = None,
    config: Annotated[
        str | None, typer.Option(help="A YAML file of settings, or a preset: papagan-1.3b, polyglot-ko-1.3b, ...")
    ] = None,
    init: Annotated[str | None, typer.Option(help="Go on from this model's weights and tokenizer.")] = None,
    steps: Annotated[int | None, typer.Option(help="The run's length in steps.")] = None,
    epochs: Annotated[float | None, typer.Option(help="The run's length in passes over the text. [default: 1]")] = None,
    lr: Rate = None,
    keep: Keep = None,
    device: Device = None,
    processes: Processes = 1,
    assignments: Assignments = None,
    tensorboard: TensorBoard = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Train a language model on token shards."""
    _begin(out, dry_run)
    with needs_extra("train"):
        from papagan_training.train.settings import PretrainSettings, load_settings

        options = {"init": init, "steps": steps, "epochs": epochs} | _common(lr, keep, device, tensorboard)
        settings = load_settings(PretrainSettings, config, assignments or [], options)
        _hand_over(processes)
        from papagan_training.train.pretrain import pretrain_job

        job = pretrain_job(shards, settings)
    _run(job, None if dry_run else out, as_json)


def sft(
    model: Model,
    data: Data,
    out: Out = None,
    preview: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Print N conversations as the model reads them, and stop.")
    ] = None,
    epochs: Epochs = None,
    lr: Rate = None,
    full: Annotated[bool, typer.Option("--full", help="Tune every weight, not LoRA adapters.")] = False,
    question_column: Annotated[str | None, typer.Option(help="The questions' column, if its name is unusual.")] = None,
    answer_column: Annotated[str | None, typer.Option(help="The answers' column, if its name is unusual.")] = None,
    chat_template: Annotated[str | None, typer.Option(help="A Jinja file, or `papagan`.")] = None,
    encoding: Encoding = None,
    config: Config = None,
    keep: Keep = None,
    device: Device = None,
    processes: Processes = 1,
    assignments: Assignments = None,
    tensorboard: TensorBoard = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Teach a model to answer as the conversations in DATA do."""
    _begin(out, dry_run or preview is not None)
    with needs_extra("train"):
        from papagan_training.train.settings import SftSettings, load_settings

        options = {"epochs": epochs, "full": full or None, "chat_template": chat_template, "encoding": encoding}
        options |= {"question_column": question_column, "answer_column": answer_column}
        settings = load_settings(
            SftSettings, config, assignments or [], options | _common(lr, keep, device, tensorboard)
        )
        if preview:
            return _preview(model, data, settings, preview, as_json)
        _hand_over(processes)
        from papagan_training.train.sft import sft_job

        job = sft_job(model, data, settings, out)
    _run(job, None if dry_run else out, as_json)


def dpo(
    model: Model,
    data: Data,
    out: Out = None,
    beta: Annotated[float | None, typer.Option(help="Higher keeps it nearer to MODEL. [default: 0.1]")] = None,
    epochs: Epochs = None,
    lr: Rate = None,
    encoding: Encoding = None,
    config: Config = None,
    keep: Keep = None,
    device: Device = None,
    processes: Processes = 1,
    assignments: Assignments = None,
    tensorboard: TensorBoard = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Teach a chat model to prefer the chosen answers in DATA to the rejected ones."""
    _begin(out, dry_run)
    with needs_extra("train"):
        from papagan_training.train.settings import DpoSettings, load_settings

        options = {"beta": beta, "epochs": epochs, "encoding": encoding} | _common(lr, keep, device, tensorboard)
        settings = load_settings(DpoSettings, config, assignments or [], options)
        _hand_over(processes)
        from papagan_training.train.dpo import dpo_job

        job = dpo_job(model, data, settings, out)
    _run(job, None if dry_run else out, as_json)


def _preview(model: str, data: list[str], settings: "SftSettings", count: int, as_json: bool) -> None:
    from papagan_training.common.display import print_json
    from papagan_training.train.sft import preview

    examples = preview(model, data, settings, count)
    if as_json:
        texts = ["".join(text for text, _ in parts) for parts in examples]
        learnt = [[text for text, is_learnt in parts if is_learnt] for parts in examples]
        return print_json([{"text": text, "learnt": parts} for text, parts in zip(texts, learnt, strict=True)])
    print("What is learnt stands between ⟦ and ⟧.")
    for parts in examples:
        print("\n" + "".join(f"⟦{text}⟧" if is_learnt else text for text, is_learnt in parts))


def _first_process() -> bool:
    return launched()[0] == 0


def _hand_over(processes: int) -> None:
    """The settings are sound, so this same command may now run in several processes."""
    if processes > 1 and launched()[1] == 1:
        raise typer.Exit(launch(sys.argv[1:], processes))


def _begin(out: Path | None, dry_run: bool) -> None:
    if out is None and not dry_run:
        raise PapaganError("Name a folder for the run with --out.")
    if not _first_process():
        logging.getLogger("papagan_training").setLevel(logging.ERROR)


def _common(lr: float | None, keep: int | None, device: str | None, tensorboard: bool) -> dict[str, Any]:
    return {"optimizer.lr": lr, "checkpoints.keep": keep, "device": device, "tensorboard": tensorboard or None}


def _run(job: "Job", out: Path | None, as_json: bool) -> None:
    from papagan_training.common.display import print_json
    from papagan_training.train.loop import Interrupted, plan_job, train
    from papagan_training.train.report import describe_plan, describe_result, print_comparison

    record: dict[str, Any]
    if out is None:
        plan, _ = plan_job(job)
        record, text = asdict(plan) | {"seconds": round(plan.seconds)}, describe_plan(plan)
    else:
        try:
            result = train(job, out)
        except Interrupted as stop:
            if _first_process():
                print(stop, file=sys.stderr)
            raise typer.Exit(stop.exit_code) from None
        record, text = asdict(result), describe_result(result)
    if not _first_process():
        return
    if as_json:
        return print_json(record | job.described)
    if record.get("comparison"):
        print_comparison(record["comparison"])
    print(text)
