"""The `--out` folder of a recipe: what each stage was made from, and where replaced work goes."""

import hashlib
import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from papagan.files import PARTIAL_SUFFIX, read_json, write_json
from papagan_training.common.display import progress
from papagan_training.common.folders import hold, parse_record, require_own

logger = logging.getLogger(__name__)

STATE = "papagan-recipe.json"
VERSION = 1
SUPERSEDED = "superseded"


class Record(BaseModel):
    """One stage's work, finished or not."""

    needs: dict[str, Any]  # the settings and the hashes of the inputs that decide its result
    finished: bool = False
    files: dict[str, str] = {}  # the hashes of what it wrote
    gives: str = ""  # a hash of the part that later stages read
    seconds: float = 0.0
    result: dict[str, Any] = {}


class State(BaseModel):
    version: int = VERSION
    stages: dict[str, Record] = {}
    superseded: dict[str, Record] = {}  # by the name in `superseded/`
    hashes: dict[str, tuple[int, int, str]] = {}  # by path: size, time of change, hash


class Workspace:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.state = self._read()

    def _read(self) -> State:
        require_own(self.path, STATE, "train")
        if not (self.path / STATE).is_file():
            return State()
        return parse_record(State, read_json(self.path / STATE), VERSION, self.path / STATE)

    @contextmanager
    def held(self) -> Iterator[None]:
        with hold(self.path, "train"):
            known, self.state = self.state.hashes, self._read()  # another run may have ended since the checks
            self.state.hashes = {path: mark for path, mark in known.items() if Path(path).exists()}
            for draft in self.path.glob(f".*{PARTIAL_SUFFIX}"):  # what a killed stage left
                shutil.rmtree(draft, ignore_errors=True)
            self.save()
            yield

    def save(self) -> None:
        write_json(self.path / STATE, self.state.model_dump(mode="json"))

    def hashes(self, files: Iterable[Path]) -> list[str]:
        """Of the files' bytes: a copy, a new download or a remounted drive changes times, and must not cost a run."""
        found = [(file, str(file.resolve()), file.stat()) for file in files]
        known = self.state.hashes
        new = [each for each in found if known.get(each[1], ())[:2] != (each[2].st_size, each[2].st_mtime_ns)]
        if new:
            with progress() as bars:
                bar = bars.add_task("Looking for changes", total=sum(status.st_size for *_, status in new))
                for file, key, status in new:
                    with file.open("rb") as stream:
                        known[key] = (
                            status.st_size,
                            status.st_mtime_ns,
                            hashlib.file_digest(stream, "sha256").hexdigest(),
                        )
                    bars.advance(bar, status.st_size)
        return [known[key][2] for _, key, _ in found]

    def listing(self, files: Iterable[Path]) -> dict[str, str]:
        files = sorted(file for file in files if file.is_file())
        return dict(zip((file.relative_to(self.path).as_posix() for file in files), self.hashes(files), strict=True))

    def is_intact(self, record: Record, *, changed: bool = False) -> bool:
        """Whether its files are all there and, unless they may be `changed`, as it wrote them."""
        now = self.listing(self.path / name for name in record.files)
        return now.keys() == record.files.keys() if changed else now == record.files

    def is_edited(self, record: Record) -> bool:
        """Whether someone has changed one of its files that are still there."""
        return bool(self.listing(self.path / name for name in record.files).items() - record.files.items())

    def discard(self, stage: str, path: Path) -> None:
        """Remove what can be made again, unless someone has changed or added to it."""
        record = self.state.stages.get(stage)
        if record is None or self.listing([path, *path.rglob("*")]).items() - record.files.items():
            return self.set_aside(stage, path)
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        del self.state.stages[stage]
        self.save()

    def set_aside(self, stage: str, path: Path) -> None:
        record = self.state.stages.pop(stage, None)
        if path.exists():
            folder = self.path / SUPERSEDED
            folder.mkdir(exist_ok=True)
            names = (f"{stage}-{n}{path.suffix}" for n in count(1))
            name = next(name for name in names if not (folder / name).exists())
            path.rename(folder / name)
            self.state.superseded.pop(name, None)
            if record:
                self.state.superseded[name] = record
            logger.info("The earlier %s is now in %s.", path.name, folder / name)
        self.save()

    def find_superseded(self, stage: str, needs: dict[str, Any]) -> str | None:
        for name, record in self.state.superseded.items():
            if name.startswith(f"{stage}-") and record.needs == needs and (self.path / SUPERSEDED / name).is_dir():
                return name
        return None

    def bring_back(self, name: str, stage: str, path: Path) -> None:
        self.set_aside(stage, path)
        (self.path / SUPERSEDED / name).rename(path)
        self.state.stages[stage] = self.state.superseded.pop(name)
        self.save()
        logger.info("%s/%s was made with these very settings, and is in use again.", SUPERSEDED, name)
