"""A block on disk: its documents with the verdicts so far, their signatures, and its counts."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from papagan.files import read_json, write_aside, write_json
from papagan_training.corpus.document import Doc, Hashes
from papagan_training.corpus.duplicates import WIDTH
from papagan_training.corpus.records import read_records, record_writer


class BlockWriter:
    def __init__(self, folder: Path, write: Callable[[Any], object]) -> None:
        self.folder = folder
        self.counts: Counter[str] = Counter(records=0)
        self.signatures: list[Hashes] = []
        self._write = write

    def write(self, doc: Doc) -> None:
        self._write({"text": doc.text, **doc.metadata})
        self.counts["records"] += 1


@contextmanager
def write_once(target: Path) -> Iterator[Path]:
    """As `write_aside`, for a folder that a worker left over from a killed run may finish first, to the same bytes."""
    try:
        with write_aside(target) as draft:
            draft.mkdir()
            yield draft
    except OSError:
        if not target.exists():
            raise


@contextmanager
def write_block(target: Path) -> Iterator[BlockWriter]:
    with write_once(target) as draft:
        with record_writer(draft / "records.jsonl.zst") as write:
            block = BlockWriter(draft, write)
            yield block
        np.save(draft / "signatures.npy", np.array(block.signatures, np.uint64).reshape(-1, WIDTH))
        write_json(draft / "counts.json", block.counts)


def finished_blocks(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*"))


def block_records(block: Path) -> Iterator[dict[str, Any]]:
    return read_records(block / "records.jsonl.zst")


def block_signatures(block: Path) -> Hashes:
    return np.load(block / "signatures.npy")


def block_counts(block: Path) -> Counter[str]:
    return Counter(read_json(block / "counts.json"))
