"""What the runner asks of a stage."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel

from papagan_training.common.digests import digest
from papagan_training.common.readers import DOCUMENT_FORMATS, Input, expand_inputs
from papagan_training.common.readers.documents import source_name
from papagan_training.recipes.settings import Recipe
from papagan_training.recipes.workspace import Record, Workspace


@dataclass
class Stage:
    recipe: Recipe
    space: Workspace

    name: ClassVar[str]
    place: ClassVar[str]  # its file or folder in `--out`
    products: ClassVar[tuple[str, ...]] = ("*",)  # the files there that make it finished
    read_later: ClassVar[tuple[str, ...]] = ()  # those that later stages depend on, if not all
    precious: ClassVar[bool] = False  # set aside, never removed, and brought back if its settings return
    resumes: ClassVar[bool] = False  # its command knows which of the work that it left still holds
    editable: ClassVar[bool] = False  # a user's changes to its files stand until its settings or inputs change

    @property
    def path(self) -> Path:
        return self.space.path / self.place

    @property
    def wanted(self) -> bool:
        return True

    @property
    def follows(self) -> Sequence[str]:
        """The stages whose work it reads."""
        return ()

    def settings(self) -> dict[str, Any]:
        """What decides the result, beside the stages that it follows. Not where or how fast the work is done."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise now for what would otherwise stop the stage hours later."""

    def goes_on(self, record: Record | None, needs: dict[str, Any]) -> bool:
        """Whether `run` can take over what an earlier run left at `path`."""
        return self.resumes and not (record and self.space.is_edited(record))

    def run(self) -> dict[str, Any]:
        """Do the work, and return the figures that the report needs."""
        raise NotImplementedError

    def needs(self) -> dict[str, Any]:
        earlier = {f"the result of {name}": self.space.state.stages[name].gives for name in self.follows}
        return flatten(self.settings()) | earlier

    def files(self, patterns: Iterable[str]) -> dict[str, str]:
        found = [self.path] if self.path.is_file() else [file for each in patterns for file in self.path.glob(each)]
        return self.space.listing(found)

    def gives(self) -> str:
        return digest(self.files(self.read_later or self.products))

    def inputs(self, arguments: Sequence[str], formats: frozenset[str] = DOCUMENT_FORMATS) -> list[Input]:
        return expand_inputs(arguments, out=self.space.path, formats=formats) if arguments else []

    def mark(self, inputs: Iterable[Input]) -> str:
        """A hash of the inputs' content and source names, the same wherever they lie."""
        inputs = list(inputs)
        hashes = iter(self.space.hashes(each for each in inputs if isinstance(each, Path)))
        return digest([[source_name(each), next(hashes) if isinstance(each, Path) else str(each)] for each in inputs])

    def mark_file(self, name: str | Path | None) -> str | None:
        """For a setting that may name a file or a folder."""
        if name is None:
            return None
        path = Path(name).expanduser()
        if not path.exists():
            return str(name)
        return digest(self.space.hashes(file for file in sorted([path, *path.glob("*")]) if file.is_file()))


def chosen(settings: BaseModel, ignored: set[str] | None = None) -> dict[str, Any]:
    """Defaults are left out, so that a later release can add a setting and redo no run."""
    return settings.model_dump(mode="json", exclude=ignored, exclude_defaults=True)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """With dotted keys, by which a change is named."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        elif value is not None:
            flat[f"{prefix}{key}"] = value
    return flat
