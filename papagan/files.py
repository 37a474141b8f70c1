"""Writing files so that a crash leaves either the old state or the new one."""

import errno
import fcntl
import json
import os
import platform
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError

PARTIAL_SUFFIX = ".partial"
_SCRATCH = re.compile(r"\..+\.[a-z0-9_]{8}(-(?P<machine>[0-9a-f]{8}))?\.partial")
_ABANDONED_AFTER = 24 * 3600  # seconds, where no lock can tell
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_swept: set[Path] = set()


class WriteError(PapaganError, OSError):
    """An output could not be made. Nothing of it is left."""


def is_free(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def require_free(out: Path, *, file: bool = False) -> None:
    """Refuse an output that would replace something. A new folder may take the place of an empty one."""
    if out.exists() if file else not is_free(out):
        raise PapaganError(f"{out} already exists. Name a new {'file' if file else 'folder'}, or remove that one.")
    if out.resolve() == Path.cwd():  # the finished folder takes its place, which would strand the user's shell
        raise PapaganError("The output cannot be the current folder. Name a new one.")


@contextmanager
def write_aside(target: Path, *, replace: bool = True) -> Iterator[Path]:
    """Yield a path at which to make a file or a folder; it becomes `target` only if the block succeeds.

    A file at `target` is replaced if `replace` allows it. A folder that holds anything never is.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    if not replace or target.parent not in _swept:  # once, as a job may write a great many files into one folder
        _swept.add(target.parent)
        remove_abandoned(target.parent)
    with ExitStack() as stack:
        try:
            draft = _scratch_folder(target, stack) / target.name
            yield draft
            for path in [*draft.rglob("*"), draft]:
                _sync(path)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            message = f"The disk has no room for {target} ({os.strerror(error.errno)}). Nothing was kept."
            raise _write_error(error, message) from None
        _publish(draft, target, replace)
        _sync(target.parent)


def _write_error(cause: OSError, message: str) -> WriteError:
    error = WriteError(message)
    error.errno = cause.errno
    return error


def _publish(draft: Path, target: Path, replace: bool) -> None:
    try:
        if not replace and not draft.is_dir():
            try:
                os.link(draft, target)  # unlike a rename, it fails if the name is taken
                return
            except OSError:  # or the file system has no links
                target.touch(exist_ok=False)
        draft.replace(target)
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
            message = (
                f"{target} appeared while this was writing it, perhaps from another command. It was left as it is."
            )
        else:
            message = f"Could not put {target} in place ({error.strerror}). Name a new path, such as one inside it."
        raise _write_error(error, message) from None


def _scratch_folder(target: Path, stack: ExitStack) -> Path:
    """A new folder beside `target`. It is locked until `stack` removes it, so a free lock shows a killed writer."""
    while True:
        scratch = Path(tempfile.mkdtemp(f"-{_machine()}{PARTIAL_SUFFIX}", f".{target.name[:56]}.", target.parent))
        with suppress(FileNotFoundError):
            _lock(scratch, stack, wait=True)
        if scratch.exists():  # or another process took it for abandoned before it was locked
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            return scratch


def remove_abandoned(folder: Path) -> None:
    """Delete the scratch folders that killed commands left in `folder`."""
    for path in folder.glob(f".*{PARTIAL_SUFFIX}"):
        match = _SCRATCH.fullmatch(path.name)
        if match is None:
            continue
        with suppress(OSError), ExitStack() as stack:
            is_dead = match["machine"] in (None, _machine()) and _lock(path, stack, wait=False)
            # On a shared disk, another machine's lock may not show here.
            touched = max(each.lstat().st_mtime for each in (path, *path.rglob("*")))
            if is_dead or time.time() - touched > _ABANDONED_AFTER:
                shutil.rmtree(path)


def _lock(folder: Path, stack: ExitStack, *, wait: bool) -> bool:
    """False where the file system cannot lock a folder. Without `wait`, one that is held raises `BlockingIOError`."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    stack.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


@cache
def _machine() -> str:
    """The same for all processes that share a kernel, and so its locks, whatever their container."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return f"{zlib.crc32(boot.read_bytes() if boot.exists() else platform.node().encode()):08x}"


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


def optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    """Wrap the use of what was read from `path`, so that a missing or ill-typed field is an error that names it."""
    try:
        yield
    except KeyError as error:
        raise PapaganError(f"{path} lacks the field {error}.") from None
    except (PapaganError, TypeError, ValueError, AttributeError) as error:
        raise PapaganError(str(error) if str(path) in str(error) else f"{path}: {error}") from None


def write_json(path: Path, value: Any) -> None:
    with write_aside(path) as draft:
        draft.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
