"""`papagan train`."""

import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from papagan.errors import PapaganError, needs_extra
from papagan_training.common.options import Device, Json

if TYPE_CHECKING:
    from papagan_training.recipes.run import Outlook

_RECIPES = "A YAML file, or tiny, faq, mini, papagan-1.3b, polyglot-ko-1.3b, polyglot-ko-3.8b or polyglot-ko-5.8b."


def train(
    recipe: Annotated[str, typer.Argument(help=_RECIPES)],
    out: Annotated[Path | None, typer.Option(help="The run's folder. Run the same command again to resume.")] = None,
    text: Annotated[
        list[str] | None,
        typer.Option(help="Text in place of the recipe's: a file, folder, glob or hf: name. Repeatable."),
    ] = None,
    chat: Annotated[
        list[str] | None, typer.Option(help="Conversations, or questions and answers, likewise. Repeatable.")
    ] = None,
    base: Annotated[str | None, typer.Option(help="Start from this model: a folder, a hub id or an alias.")] = None,
    keep_contacts: Annotated[
        list[str] | None,
        typer.Option("--keep-contact", help="A number or address of your own, not to be masked in --chat. Repeatable."),
    ] = None,
    data: Annotated[Path | None, typer.Option(help="The folder that $data stands for in the recipe.")] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting, such as pretrain.steps=200.")
    ] = None,
    device: Device = None,
    processes: Annotated[int | None, typer.Option(help="Train on this many GPUs of this machine. [default: 1]")] = None,
    encoding: Annotated[str | None, typer.Option(help="Of --text and --chat, such as cp1254. [default: utf-8]")] = None,
    until: Annotated[str | None, typer.Option(metavar="STAGE", help="Stop after this stage, such as pack.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything, say what would run, and stop.")] = False,
    show: Annotated[bool, typer.Option("--show", help="Print the recipe with every setting, and stop.")] = False,
    as_json: Json = False,
) -> None:
    """Go from raw text to a chat model: clean, tokenizer, pack, pretrain, SFT, evaluation and export."""
    with needs_extra("train"):
        import yaml

        from papagan_training.common.display import print_json, prints_utf8, resumable
        from papagan_training.recipes.run import look_ahead, run_recipe
        from papagan_training.recipes.settings import load_recipe

    options: dict[str, Any] = {"text": text, "chat": chat, "data": data and str(data), "processes": processes}
    options |= {"base": base, "keep_contacts": keep_contacts}
    options |= dict.fromkeys(("pretrain.device", "sft.device", "eval.device"), device)
    options |= dict.fromkeys(("clean.encoding", "sft.encoding"), encoding)
    settings = load_recipe(recipe, assignments or [], options)
    if show:
        every = settings.as_file()
        if as_json:
            return print_json(every)
        return print(yaml.safe_dump(every, allow_unicode=prints_utf8(), sort_keys=False), end="")
    if out is None:
        raise PapaganError("Name a folder for the run with --out.")
    with needs_extra("train"), resumable():
        if dry_run:
            outlook = look_ahead(settings, out, until)
            print_json(asdict(outlook)) if as_json else _print_outlook(outlook)
            raise typer.Exit(bool(outlook.budget and outlook.budget.shortages))
        try:
            result = run_recipe(settings, out, until)
        except PapaganError as error:
            code = getattr(error, "exit_code", None)
            if code is None:
                raise
            print(error, file=sys.stderr)  # a signal, after which the trainer has saved
            raise typer.Exit(code) from None
    print_json(result) if as_json else _print_result(result["stages"])


def _print_outlook(outlook: "Outlook") -> None:
    from papagan_training.common.display import print_table

    rows = [
        [name, "no" if why is None else why if why.startswith("if ") else f"yes: {why}"]
        for name, why in outlook.due.items()
    ]
    print_table(["Stage", "Will run"], rows, names=2)
    budget = outlook.budget
    if budget is None:
        return
    print(f"\nDisk: about {budget.disk / 1e9:,.1f} GB, of {budget.free_disk / 1e9:,.1f} GB free.")
    plan = budget.pretraining
    if plan:
        print(
            f"Pretraining: {plan.parameters:,} parameters and {plan.tokens:,} tokens on {plan.device}, "
            f"in about {plan.memory / 1e9:,.1f} GB of memory and {plan.seconds / 3600:,.2f} hours."
        )
    for shortage in budget.shortages:
        print(shortage)


def _print_result(stages: dict[str, Any]) -> None:
    if "report" not in stages:
        name, last = list(stages.items())[-1]
        return print(f"Stopped after {name}, in {last['path']}. Run the command without --until to go on.")
    comparison = stages["sft"]["result"].get("comparison") if "sft" in stages else None
    if comparison:
        from papagan_training.train.report import print_comparison

        print_comparison(comparison)
    print(f"Model   {stages['export']['path']}")
    for name in stages["gguf"]["result"] if "gguf" in stages else ():
        print(f"GGUF    {Path(stages['gguf']['path']) / name}")
    print(f"Report  {stages['report']['path']}")
    if "sft" not in stages:
        print("Without --chat this is a base model, which continues text and does not chat.")
    print(f"Try it: papagan serve {shlex.quote(stages['export']['path'])}")
