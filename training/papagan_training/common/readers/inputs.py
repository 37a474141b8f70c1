"""Which files the arguments of a command mean."""

import difflib
import glob
import logging
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from papagan.errors import PapaganError
from papagan.files import read_json
from papagan_training.common.folders import check_version
from papagan_training.common.readers.hub import PREFIX, HubDataset
from papagan_training.common.readers.streams import DOCUMENT_FORMATS, file_format, known_suffixes, unknown_format

logger = logging.getLogger(__name__)

Input = Path | HubDataset
# Marks a folder made by `papagan clean`.
CLEAN_MANIFEST = "papagan-clean.json"
CLEAN_VERSION = 1
# Beside `X.html` a browser saves the page's scripts, frames and advertisements, in a folder named in its language.
_PAGE_PARTS = re.compile(r"(?:[_.]files|_dosyalar|_파일)$")


def expand_inputs(
    arguments: Iterable[str | Input], *, out: Path | None = None, formats: frozenset[str] = DOCUMENT_FORMATS
) -> list[Input]:
    """Files, folders, globs and `hf:` data sets as a list of inputs, in a fixed order and each once.

    A folder made by `clean` means its `kept/`. Nothing under `out` is returned.
    """
    out = out.expanduser().resolve() if out else None
    found: dict[Input, Input] = {}
    for argument in arguments:
        if isinstance(argument, str) and argument.startswith(PREFIX):
            argument = HubDataset.parse(argument)
        if isinstance(argument, HubDataset):
            found[argument] = argument
        else:
            for path in _expand(Path(argument).expanduser(), out, formats):
                found.setdefault(path.resolve(), path)
    if not found:
        raise PapaganError("Name at least one input.")
    return list(found.values())


def describe(source: Input) -> str:
    """A text that changes when the input does, for deciding whether earlier work still holds."""
    if isinstance(source, HubDataset):
        return str(source)
    status = source.stat()
    return f"{source.resolve()} {status.st_size} {status.st_mtime_ns}"


def read_clean_manifest(folder: Path) -> dict[str, object]:
    manifest = read_json(folder / CLEAN_MANIFEST)
    check_version(manifest, CLEAN_VERSION, folder)
    return manifest


def _expand(path: Path, out: Path | None, formats: frozenset[str]) -> list[Path]:
    if _under(path, out):
        raise PapaganError(f"{path} lies in --out, which is never read as input. Choose another --out.")
    if path.is_file():
        if file_format(path) not in formats:
            raise unknown_format(path, formats)
        return [path]
    if path.is_dir():
        files = list(_walk(path, out, set()))
    elif glob.has_magic(str(path)):
        matches = map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207
        seen: set[Path] = set()
        files = [file for match in matches for file in _match(match, path, out, seen)]
    else:
        raise PapaganError(f"{path} does not exist. {_advice(path)}")
    readable = {file: file_format(file) in formats and not _is_part_of_page(file, path) for file in files}
    if not any(readable.values()):
        raise PapaganError(f"{path} holds no file that can be read here: {known_suffixes(formats)}.")
    others = [file for file in files if not readable[file]]
    if others:
        _say_once(f"{path}: passing over {len(others):,} files of other kinds or parts of pages, such as {others[0]}.")
    return [file for file in files if readable[file]]


def _advice(missing: Path) -> str:
    names = [each.name for each in missing.parent.glob("*")]
    close = difflib.get_close_matches(missing.name, names, 1, 0.75)
    if close:
        return f"Did you mean {missing.with_name(close[0])}?"
    if len(missing.parts) == 2 and not missing.suffix and not missing.parent.is_dir():
        return f"For a data set on the hub, write {PREFIX}{missing}."
    return "Name a file, a folder or a glob."


@cache
def _say_once(message: str) -> None:
    """A recipe looks at its inputs several times."""
    logger.info("%s", message)


def _is_part_of_page(file: Path, argument: Path) -> bool:
    """Unless the argument names that folder itself."""
    return any(
        folder.with_name(_PAGE_PARTS.sub(suffix, folder.name)).is_file()
        for folder in file.parents
        if _PAGE_PARTS.search(folder.name) and folder.name not in argument.parts
        for suffix in (".html", ".htm", ".xhtml")
    )


def _match(match: Path, pattern: Path, out: Path | None, seen: set[Path]) -> Iterator[Path]:
    """A wildcard reaches into a `clean` folder only for `kept/`; `dropped/` has to be named."""
    for folder in match.parents:
        if (folder / CLEAN_MANIFEST).is_file():
            part = match.relative_to(folder).parts[0]
            if part != "kept" and part not in pattern.parts:
                return
    yield from _walk(match, out, seen)


def _walk(path: Path, out: Path | None, seen: set[Path]) -> Iterator[Path]:
    if _under(path, out) or path.resolve() in seen:
        return
    seen.add(path.resolve())
    if not path.is_dir():
        yield path
    elif (path / CLEAN_MANIFEST).is_file():
        if not read_clean_manifest(path).get("finished"):
            raise PapaganError(f"{path} holds a `papagan clean` run that has not finished. Run that command again.")
        yield from _walk(path / "kept", out, seen)
    else:
        for name in sorted(os.listdir(path)):  # noqa: PTH208
            # Hidden files, Office's lock files and macOS's resource forks.
            if not name.startswith((".", "~$", "__MACOSX")):
                yield from _walk(path / name, out, seen)


def _under(path: Path, folder: Path | None) -> bool:
    return folder is not None and path.resolve().is_relative_to(folder)
