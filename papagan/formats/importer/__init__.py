"""Checkpoints in their authors' own layouts, such as the published Papağan's, turned into model folders.

The strict loader takes only what transformers writes. This package works from evidence instead, once for each
checkpoint, and keeps the result. Nothing here imports torch until a checkpoint needs importing.
"""

import logging
from pathlib import Path

from papagan.files import read_json, write_aside
from papagan.formats.folder.names import NOTES

log = logging.getLogger(__name__)


def imported(folder: Path) -> Path:
    """The model folder made from `folder`. It lives in the hub's cache, and is made anew when a file changes."""
    from filelock import FileLock

    from papagan.formats.importer.cache import import_folder

    target = import_folder(folder)
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if not target.exists():  # or another process made it while we waited
                _import(folder, target)
                return target
    log.info("Using the import of %s kept in %s.", folder, target)
    for note in read_json(target / NOTES)["notes"]:
        log.info("  %s", note)
    return target


def _import(folder: Path, target: Path) -> None:
    log.info("%s is not in transformers' layout. Importing it, once, into %s.", folder, target)
    from papagan.formats.folder.writer import write_folder
    from papagan.formats.importer.read import read_foreign

    source = read_foreign(folder)
    log.info("  Writing the model folder and reading it back.")
    with write_aside(target) as draft:
        write_folder(draft, source)
