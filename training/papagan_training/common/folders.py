"""The output folder of a command that resumes: whose it is, who is working in it, and what it has recorded."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import Timeout, UnixFileLock
from pydantic import BaseModel, ValidationError

from papagan.errors import PapaganError

Record = TypeVar("Record", bound=BaseModel)


def require_own(out: Path, marker: str, command: str) -> None:
    """Raise unless `out` is new, holds only hidden files, or has the `marker` that the command left."""
    if out.is_file() or (not (out / marker).is_file() and any(out.glob("[!.]*"))):
        raise PapaganError(
            f"{out} already exists, and `papagan {command}` did not write it. Name a new folder, or remove that one."
        )


@contextmanager
def hold(out: Path, command: str) -> Iterator[None]:
    """Make the folder, and keep other runs out of it."""
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(UnixFileLock(out / ".lock", blocking=False))
        except Timeout:
            raise PapaganError(f"Another `papagan {command}` is working in {out}.") from None
        except (NotImplementedError, OSError):  # some network file systems have no locks
            pass
        yield


def check_version(stored: Mapping[str, Any], newest: int, path: Path, key: str = "version") -> None:
    version = stored.get(key)
    if isinstance(version, int) and version > newest:
        raise PapaganError(f"{path} is in format {version}, from a newer Papağan. Upgrade to use it.")


def parse_record(kind: type[Record], stored: Mapping[str, Any], newest: int, path: Path) -> Record:
    """What a command stored in the file `path`, after checking its version and its fields."""
    check_version(stored, newest, path)
    try:
        return kind.model_validate(stored)
    except ValidationError as error:
        fault = error.errors()[0]
        raise PapaganError(f"{path} is damaged at {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None
