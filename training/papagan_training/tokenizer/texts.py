"""The texts that a command reads, with a progress bar and a count of broken rows."""

import logging
import time
from collections.abc import Generator, Sequence
from pathlib import Path

import psutil

from papagan_training.common.command import progress
from papagan_training.common.readers import BrokenRow, Input, read_documents

logger = logging.getLogger(__name__)
_NAMED_ROWS = 5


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
