"""The passes that need all the documents: finding duplicates, and writing each block as kept and dropped files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from papagan.files import write_aside, write_json
from papagan_training.corpus.blocks import block_records, write_once
from papagan_training.corpus.duplicates import find_pairs, verdict
from papagan_training.corpus.plan import Plan
from papagan_training.corpus.records import record_writer
from papagan_training.corpus.stats import Stats


def signatures_folder(plan: Plan) -> Path:
    return plan.folder / "signatures"


def pairs_file(plan: Plan, column: int) -> Path:
    return plan.folder / "pairs" / f"{column:02}"


def verdicts_file(plan: Plan) -> Path:
    return plan.folder / "verdicts.npy"


def output_block(plan: Plan, index: int) -> Path:
    return plan.folder / "output" / f"{index:06}"


def compare_columns(plan: Plan, columns: list[int]) -> Iterator[None]:
    for column in columns:
        with write_aside(pairs_file(plan, column)) as draft, draft.open("wb") as file:
            for pairs in find_pairs(signatures_folder(plan), column, plan.settings.similarity):
                file.write(pairs.tobytes())
        yield


def write_outputs(plan: Plan, blocks: list[tuple[int, Path, int]]) -> Iterator[None]:
    """Each block comes with its place in the output and the number of its first document."""
    verdicts = None if "duplicates" in plan.settings.skip else np.load(verdicts_file(plan), mmap_mode="r")
    for index, block, first in blocks:
        stats = Stats()
        with write_once(output_block(plan, index)) as draft:
            with record_writer(draft / "kept.jsonl.gz") as keep, record_writer(draft / "dropped.jsonl.gz") as drop:
                for number, record in enumerate(block_records(block), first):
                    row = _with_verdict(
                        {"id": number, **record}, None if verdicts is None else verdict(verdicts, number)
                    )
                    stats.add(row)
                    (drop if "stage" in row else keep)(row)
            write_json(draft / "stats.json", vars(stats))
        yield


def _with_verdict(row: dict[str, Any], duplicate: tuple[str, int] | None) -> dict[str, Any]:
    if duplicate:
        row.pop("test_items", None)
        return row | {"stage": "duplicates", "rule": duplicate[0], "duplicate_of": duplicate[1]}
    if "test_items" in row:
        return row | {"stage": "evaluation", "rule": "test_overlap"}
    return row
