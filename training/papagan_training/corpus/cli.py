"""`papagan clean`."""

import logging
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from papagan.errors import PapaganError, needs_extra

logger = logging.getLogger(__name__)
_BROKEN_SHOWN = 10


def clean(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Files, folders, globs, or hf:OWNER/NAME,config=C,size=5GB.")
    ],
    out: Annotated[Path, Option(help="Folder for kept/, dropped/ and the report.")],
    lang: Annotated[str, Option(help="tr, ko, or the path of a language file.")] = "tr",
    text_field: Annotated[str | None, Option(help="The column or field with the text.  [default: text]")] = None,
    encoding: Annotated[str, Option(help="Of the input files, such as cp1254 or cp949.")] = "utf-8",
    group_by: Annotated[str | None, Option(metavar="FIELD", help="Join the rows that share this field.")] = None,
    keep_field: Annotated[
        list[str] | None, Option(metavar="FIELD", help="Carry this field over into the output too. Repeatable.")
    ] = None,
    min_chars: Annotated[int, Option(help="Drop shorter texts.")] = 50,
    max_chars: Annotated[int, Option(help="Split longer texts at paragraphs.")] = 100_000,
    length: Annotated[
        list[str] | None, Option(metavar="SOURCE=MIN:MAX", help="Limits for one source. Repeatable.")
    ] = None,
    min_quality: Annotated[float, Option(help="Drop texts that score less, from 0 to 1.")] = 0.5,
    similarity: Annotated[float, Option(help="Share of word 5-grams in common that makes a near duplicate.")] = 0.65,
    decontaminate: Annotated[
        list[str] | None, Option(metavar="TESTS", help="Drop texts that overlap these test sets. Repeatable.")
    ] = None,
    skip: Annotated[
        list[str] | None, Option(metavar="STAGE", help="language, gopher, quality, abuse or duplicates. Repeatable.")
    ] = None,
    executor: Annotated[str, Option(help="local, ray or slurm.")] = "local",
    workers: Annotated[int | None, Option(help="Tasks at a time.  [default: every core; 16 on Slurm]")] = None,
    ray_address: Annotated[str | None, Option(help="A running Ray cluster: auto or HOST:PORT.")] = None,
    slurm: Annotated[
        list[str] | None, Option(metavar="OPTION=VALUE", help="For sbatch, such as partition=cpu. Repeatable.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Repair, filter, deduplicate and mask raw text. Run it again to resume."""
    from papagan_training.common.display import print_json, resumable
    from papagan_training.common.settings import from_options
    from papagan_training.corpus.settings import CleanSettings

    settings = from_options(
        CleanSettings,
        inputs=inputs,
        lang=lang,
        text_field=text_field,
        encoding=encoding,
        group_by=group_by,
        keep_fields=keep_field,
        min_chars=min_chars,
        max_chars=max_chars,
        lengths=dict(map(_parse_length, length or [])),
        min_quality=min_quality,
        similarity=similarity,
        decontaminate=decontaminate,
        skip=skip,
        executor=executor,
        workers=workers,
        ray_address=ray_address,
        slurm={name.lstrip("-"): value for name, _, value in (option.partition("=") for option in slurm or [])},
    )
    with needs_extra("train"):
        from papagan_training.corpus.run import clean_corpus
    with resumable():
        report = clean_corpus(settings, out)
    for row in report["broken_rows"][:_BROKEN_SHOWN]:
        logger.warning("Broken row: %(file)s, line %(line)d: %(reason)s.", row)
    if as_json:
        print_json(report)
    else:
        print(_summary(report, out))
    if not report["kept"]["documents"]:
        logger.warning("Nothing was kept. Is --lang %s right? The report shows what each rule dropped.", lang)


def _parse_length(text: str) -> tuple[str, dict[str, int | None]]:
    match = re.fullmatch(r"(.+)=(\d*)(?::(\d*))?", text)
    if not match:
        raise PapaganError(f"--length {text} should read like forum=20:5000, forum=20 or books=:20000.")
    source, least, most = match.groups()
    return source, {"min_chars": int(least) if least else None, "max_chars": int(most) if most else None}


def _summary(report: dict[str, Any], out: Path) -> str:
    read, kept = report["input"], report["kept"]
    lines = [f"Read {read['rows']:,} rows ({read['broken']:,} broken), which made {read['documents']:,} documents."]
    for step in report["funnel"]:
        rules = ", ".join(f"{name} {rule['documents']:,}" for name, rule in step["rules"].items())
        lines.append(f"  {step['stage']:<11}{-step['dropped']:>12,}  {rules}".rstrip())
    tests = report["evaluation"]
    if tests:
        lines.append(f"Found {len(tests['hit']):,} of {tests['items']:,} test items; the report lists them.")
    lines.append("Masked " + ", ".join(f"{count['all']:,} {kind}" for kind, count in report["masks"].items()) + ".")
    if report["fields_left_out"]:
        names = ", ".join(report["fields_left_out"])
        lines.append(f"Fields left out, as they may be personal: {names}. --keep-field NAME keeps one.")
    lines.append(f"Kept {kept['documents']:,} documents, {kept['characters']:,} characters, in {out / 'kept'}.")
    lines.append(f"Report: {out / 'report.html'}")
    return "\n".join(lines)
