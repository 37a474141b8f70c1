"""Texts by source, as the tokenizer and the shards take them: reading, batching and weights."""

import logging
import math
import time
from collections.abc import Collection, Container, Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import psutil

from papagan.errors import PapaganError
from papagan_training.common.display import progress
from papagan_training.common.readers import BrokenRow, Input, read_documents

logger = logging.getLogger(__name__)

EndsInText = TypeVar("EndsInText", bound=tuple[str, ...])
MAX_SOURCES = 100
_NAMED_ROWS = 5
_BATCH_CHARACTERS = 2_000_000


def read_texts(
    inputs: Sequence[Input], text_field: str | None, encoding: str
) -> Generator[tuple[str, str], None, None]:
    """Each document that is not blank, as (source, text). Broken rows are passed over and reported."""
    broken = 0

    def on_broken(row: BrokenRow) -> None:
        nonlocal broken
        broken += 1
        if broken <= _NAMED_ROWS:
            logger.warning("Passing over %s.", row)

    sizes = [each.stat().st_size if isinstance(each, Path) else each.size or 0 for each in inputs]
    with progress() as bars:
        bar = bars.add_task("Reading", total=sum(sizes) or None)
        done, shown = 0, time.monotonic()
        for each, size in zip(inputs, sizes, strict=True):
            characters = 0
            for document in read_documents([each], text_field=text_field, encoding=encoding, on_broken=on_broken):
                characters += len(document.text)
                if document.text and not document.text.isspace():
                    yield document.source, document.text
                if not bars.disable and time.monotonic() > shown + 0.5:
                    bars.update(bar, completed=done + min(size, _position(each) or characters))
                    shown = time.monotonic()
            done += size
    if broken > _NAMED_ROWS:
        logger.warning("Passed over %s broken rows in all.", f"{broken:,}")


def _position(source: Input) -> int:
    """How far an open file has been read, compressed or not, on systems that tell."""
    path = str(source.resolve()) if isinstance(source, Path) else None
    return next((getattr(file, "position", 0) for file in psutil.Process().open_files() if file.path == path), 0)


def batches(documents: Iterable[EndsInText]) -> Iterator[list[EndsInText]]:
    """Enough text to keep all cores busy, and little enough that its ids fit in memory as lists."""
    batch: list[EndsInText] = []
    size = 0
    for document in documents:
        batch.append(document)
        size += len(document[-1]) + 100  # an empty encoding has its weight too
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def check_weights(weights: Mapping[str, float], sources: Iterable[str] | None = None) -> None:
    for name, weight in weights.items():
        if not (math.isfinite(weight) and weight >= 0):
            raise PapaganError(f"The weight of {name} must be zero or more, not {weight}.")
    known = set(weights if sources is None else sources)
    unknown = weights.keys() - known
    if unknown:
        raise PapaganError(
            f"There is a weight for {', '.join(sorted(unknown))}, but the sources are: {', '.join(sorted(known))}."
        )


def listed_source(source: str, listed: Collection[str], weighted: Container[str]) -> str:
    """Some corpora give every row a source of its own. Past `MAX_SOURCES`, those without a weight share one name."""
    return source if source in listed or source in weighted or len(listed) < MAX_SOURCES else "(other)"
