"""The model that `sft` or `dpo` starts from, and the rows of their data as its tokens."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from papagan.errors import PapaganError
from papagan.formats.assets import Assets, read_assets
from papagan.formats.folder.config import read_config
from papagan.model.config import PapaganConfig
from papagan_training.common.digests import fingerprint
from papagan_training.common.display import progress
from papagan_training.train.conversations import Skipped, Unusable
from papagan_training.train.examples import Lesson, examples_of, lessons_digest
from papagan_training.train.job import locate_trainable
from papagan_training.train.settings import Conversations

logger = logging.getLogger(__name__)

Item = TypeVar("Item")


@dataclass(frozen=True)
class Base:
    name: str
    folder: Path
    config: PapaganConfig
    assets: Assets
    max_length: int

    @cached_property
    def record(self) -> dict[str, str]:
        """How a checkpoint of adapters finds this model again."""
        return {"name": self.name, "folder": str(self.folder.resolve()), "fingerprint": fingerprint(self.folder)}

    def encode(
        self, files: Iterable[tuple[str, Iterable[tuple[Item, str]], Skipped]], to_lesson: Callable[[Item], Lesson]
    ) -> tuple[list[Lesson], dict[str, Any]]:
        """From each file's name, rows and skipped rows: all lessons, and each file's counts."""
        lessons, counts = [], {}
        for name, rows, skipped in files:
            found, counts[name] = _encode_file(name, rows, skipped, to_lesson)
            lessons += found
        highest = max(int(example.ids.max()) for example in examples_of(lessons))
        if highest >= self.config.vocab_size:
            raise PapaganError(f"The tokenizer of {self.name} gives id {highest:,}, which has no embedding.")
        return lessons, counts

    def identity(self, lessons: Sequence[Lesson], held_out: Sequence[Lesson]) -> dict[str, Any]:
        return {
            "the base model's hash": self.record["fingerprint"],
            "the hash of the rows' tokens": lessons_digest(lessons),
            "validation rows": len(held_out),
        }

    def described(self, rows: Sequence[Lesson], held_out: Sequence[Lesson], files: dict[str, Any]) -> dict[str, Any]:
        return {"base": self.name, "data": {"rows": len(rows), "validation_rows": len(held_out), "files": files}}


def open_base(model: str, settings: Conversations) -> Base:
    folder = locate_trainable(model)
    config = read_config(folder)
    max_length = settings.max_length or min(config.context, 4096)
    if max_length > config.context:
        raise PapaganError(f"max_length ({max_length:,}) is more than the model's context ({config.context:,}).")
    name = str(folder.resolve()) if Path(model).expanduser().exists() else model
    return Base(name, folder, config, read_assets(folder, settings.chat_template), max_length)


def _encode_file(
    name: str, rows: Iterable[tuple[Item, str]], skipped: Skipped, to_lesson: Callable[[Item], Lesson]
) -> tuple[list[Lesson], dict[str, Any]]:
    """The usable rows of a file, and its counts for the run's record. What was left out is logged."""
    lessons = []
    with progress() as bar:
        for row, place in bar.track(rows, description=f"Reading {name}"):
            try:
                lessons.append(to_lesson(row))
            except Unusable as reason:
                skipped.add(str(reason), place)
    if not lessons:
        raise skipped.nothing_usable(name)
    shortened = sum(lesson.shortened for lesson in lessons)
    lost = sum(lesson.lost_reasoning for lesson in lessons)
    lines = [f"{name}: {len(lessons):,} rows", *skipped.lines()]
    if shortened:
        lines.append(f"{shortened:,} cut to the turns that fit in max_length")
    if lost:
        lines.append(f"{lost:,} with reasoning that is not learnt, as this model's chat template does not show it")
    logger.info("%s", "\n  ".join(lines))
    counts = {"rows": len(lessons), "shortened": shortened, "lost_reasoning": lost}
    return lessons, counts | {"skipped": dict(skipped.counts)}
