"""The `--out` folder: who may write to it, and how a finished run replaces the one before."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError
from papagan.files import read_json, write_aside, write_json
from papagan_training.common.folders import hold, require_own
from papagan_training.common.readers.inputs import CLEAN_MANIFEST, CLEAN_VERSION, read_clean_manifest

PARTS = ("kept", "dropped")
_OUR_FILE = re.compile(r"part-\d{6}\.jsonl\.gz")


class Output:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.work = path / ".work"

    def finished_report(self, key: str) -> dict[str, Any] | None:
        """The report, if this very run has finished here and its files are as it left them."""
        manifest = read_clean_manifest(self.path)
        if manifest.get("finished") and manifest.get("key") == key and manifest.get("files") == self._sizes():
            return read_json(self.path / "report.json")
        return None

    def publish(self, key: str, files: list[tuple[Path, str, int]], report: dict[str, Any], page: str) -> None:
        """`files` are (file in the work folder, part, number). They stay there until all are in place."""
        self.mark(finished=False)
        for path in self._our_files():
            path.unlink()
        for part in PARTS:
            (self.path / part).mkdir(exist_ok=True)
        for file, part, number in files:
            target = self.path / part / f"part-{number:06}.jsonl.gz"
            try:
                target.hardlink_to(file)
            except OSError:  # Not every file system has links.
                shutil.copyfile(file, target)
        for name, text in ("report.html", page), ("report.json", json.dumps(report, indent=2, ensure_ascii=False)):
            with write_aside(self.path / name) as draft:
                draft.write_text(text + "\n", encoding="utf-8", errors="replace")
        self.mark(finished=True, key=key, files=self._sizes())

    def mark(self, **state: object) -> None:
        write_json(self.path / CLEAN_MANIFEST, {"version": CLEAN_VERSION, **state})

    def _our_files(self) -> list[Path]:
        return [path for part in PARTS for path in self.path.glob(f"{part}/*") if _OUR_FILE.fullmatch(path.name)]

    def _sizes(self) -> dict[str, int]:
        paths = sorted([*self._our_files(), *self.path.glob("report.html"), *self.path.glob("report.json")])
        return {path.relative_to(self.path).as_posix(): path.stat().st_size for path in paths}


@contextmanager
def open_output(path: Path) -> Iterator[Output]:
    """Take a new or empty folder, or one that `clean` made, and keep other runs out of it."""
    output = Output(path.expanduser().resolve())
    require_own(output.path, CLEAN_MANIFEST, "clean")
    with hold(output.path, "clean"):
        if not (output.path / CLEAN_MANIFEST).is_file():
            if output.work.exists():  # the one hidden name that a run would remove
                raise PapaganError(f"{output.work} was not written by `papagan clean`. Name a new folder.")
            output.mark(finished=False)
        yield output
