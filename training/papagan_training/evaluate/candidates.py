"""The models to be scored."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from papagan.api import Model
from papagan.checkpoint.locate import is_gguf, locate
from papagan.errors import PapaganError
from papagan.options import Options
from papagan_training.common.checkpoints import (
    checkpoint_source,
    is_checkpoint,
    is_run,
    list_checkpoints,
    open_checkpoint,
)
from papagan_training.common.readers import describe


@dataclass(frozen=True)
class Candidate:
    name: str  # as the user gave it
    path: Path
    step: int | None = None  # of a checkpoint, where `name` is its run
    adapter: bool = False

    @property
    def label(self) -> str:
        return self.name if self.step is None else f"{self.name}@{self.step}"

    def identity(self) -> list[str]:
        """Changes when its files do."""
        files = sorted(self.path.iterdir()) if self.path.is_dir() else [self.path]
        return [describe(file) for file in files if file.is_file()]

    @contextmanager
    def open(self, options: Options) -> Iterator[Model]:
        with ExitStack() as stack:
            path = self.path
            if self.adapter:
                from papagan.formats.folder.writer import write_folder

                path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="papagan-eval-"))) / "model"
                write_folder(path, checkpoint_source(self.path))
            if is_gguf(path):  # it has its own type; the option is for the folders beside it
                options = replace(options, dtype="auto")
            model = stack.enter_context(Model(path, options))
            model.name = self.label
            yield model


def find_candidates(names: Sequence[str]) -> list[Candidate]:
    """All are found before any is scored, so that a mistyped name costs no work."""
    candidates = []
    for name in dict.fromkeys(name.rstrip("/") or name for name in names):
        path = Path(name).expanduser()
        if is_run(path):
            checkpoints = list_checkpoints(path)
            if not checkpoints:
                raise PapaganError(f"{path} holds no checkpoint. If the run has ended, its model is {path / 'model'}.")
            candidates += [Candidate(name, each.path, each.step, each.base is not None) for each in checkpoints]
        elif is_checkpoint(path):
            candidates.append(Candidate(name, path, adapter=open_checkpoint(path).base is not None))
        else:
            candidates.append(Candidate(name, locate(name)))
    return candidates
