"""The `--out` folder: who may write to it, and how a finished run replaces the one before."""

import fcntl
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError
from papagan.files import PARTIAL_SUFFIX, read_json, write_aside, write_json
from papagan_training.readers.inputs import CLEAN_MANIFEST, CLEAN_VERSION, read_clean_manifest

PARTS = ("kept", "dropped")
_OUR_FILE = re.compile(r"part-\d{6}\.jsonl\.gz")
_LOCK = ".lock"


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
    ours = (output.path / CLEAN_MANIFEST).is_file()
    if not ours and output.path.exists() and (output.path.is_file() or any(map(_is_foreign, output.path.iterdir()))):
        raise PapaganError(f"{path} holds something that `papagan clean` did not write. Choose a new or empty --out.")
    output.path.mkdir(parents=True, exist_ok=True)
    with (output.path / _LOCK).open("wb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PapaganError(f"Another `papagan clean` is writing to {path}.") from None
        except OSError:  # Some cluster file systems have no locks.
            pass
        if not (output.path / CLEAN_MANIFEST).is_file():
            output.mark(finished=False)
        yield output


def _is_foreign(path: Path) -> bool:
    return path.name not in (_LOCK, ".DS_Store") and not (path.name[0] == "." and path.name.endswith(PARTIAL_SUFFIX))
