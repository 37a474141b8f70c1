"""Writing files so that a crash leaves either the old state or the new one."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError

PARTIAL_SUFFIX = ".partial"


def is_free(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def require_free(out: Path, *, file: bool = False) -> None:
    """Refuse an output that would replace something. A new folder may take the place of an empty one."""
    if out.exists() if file else not is_free(out):
        raise PapaganError(f"{out} already exists. Name a new {'file' if file else 'folder'}, or remove that one.")
    if out.resolve() == Path.cwd():  # the finished folder takes its place, which would strand the user's shell
        raise PapaganError("The output cannot be the current folder. Name a new one.")


@contextmanager
def write_aside(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or a folder; it becomes `target` only if the block succeeds.

    A file at `target` is replaced, so the caller first checks that it may be. A folder that holds anything is not.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{target.name}.", suffix=PARTIAL_SUFFIX, dir=target.parent))
    try:
        draft = scratch / target.name
        yield draft
        for path in [*draft.rglob("*"), draft]:
            _sync(path)
        draft.replace(target)
        _sync(target.parent)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_text(path: Path) -> str:
    """A small UTF-8 file, with or without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise PapaganError(f"{path} does not exist.") from None
    except UnicodeDecodeError as error:
        raise PapaganError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None


def read_json(path: Path) -> dict[str, Any]:
    """A file that holds one JSON object."""
    try:
        value = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise PapaganError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise PapaganError(f"{path} should hold a JSON object, not a {type(value).__name__}.")
    return value


def write_json(path: Path, value: Any) -> None:
    with write_aside(path) as draft:
        draft.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
