"""Finding and reading a run's checkpoints.

A checkpoint is a model folder, or after LoRA a peft adapter folder, with the optimiser's state and `checkpoint.json`
beside the weights. Every tensor is stored whole in safetensors, so nothing in it depends on the devices that wrote it.
"""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from papagan.checkpoint.locate import FIRST_MINI, MINI, locate
from papagan.errors import PapaganError
from papagan.files import read_json
from papagan.formats.assets import read_assets
from papagan_training.common.digests import fingerprint
from papagan_training.common.folders import check_version

if TYPE_CHECKING:
    from papagan.formats.source import Source

logger = logging.getLogger(__name__)

FORMAT = 1
RUN_FILE = "run.json"
CHECKPOINT_FILE = "checkpoint.json"
CHECKPOINTS = "checkpoints"


class DamagedCheckpoint(PapaganError):
    """A file of the checkpoint is missing or cut off."""


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    step: int
    tokens: int
    validation_loss: float | None  # None if no reading was taken at this step
    state: dict[str, Any]  # what the loop needs to go on
    base: dict[str, str] | None  # after LoRA: the base model's name, folder and fingerprint


def is_run(path: Path) -> bool:
    return (path / RUN_FILE).is_file()


def is_checkpoint(path: Path) -> bool:
    return (path / CHECKPOINT_FILE).is_file()


def check_format(path: Path, record: dict[str, Any]) -> None:
    check_version(record, FORMAT, path, key="format")


def open_checkpoint(path: Path) -> Checkpoint:
    try:
        record = read_json(path / CHECKPOINT_FILE)
    except PapaganError as error:
        raise DamagedCheckpoint(str(error)) from None
    check_format(path, record)
    try:
        for name, size in record["files"].items():
            if not (path / name).is_file() or (path / name).stat().st_size != size:
                raise DamagedCheckpoint(f"{path / name} is missing or cut off.")
        state = record["state"]
        return Checkpoint(path, state["step"], state["tokens"], record["validation_loss"], state, record["base"])
    except KeyError as error:
        raise DamagedCheckpoint(f"{path / CHECKPOINT_FILE} lacks the field {error}.") from None


def list_checkpoints(run: Path) -> list[Checkpoint]:
    """The complete checkpoints of a run, oldest first."""
    found = []
    for path in (run / CHECKPOINTS).glob("step-*"):
        try:
            found.append(open_checkpoint(path))
        except DamagedCheckpoint as error:
            logger.warning("Passing over a damaged checkpoint: %s", error)
    return sorted(found, key=lambda checkpoint: checkpoint.step)


def best_checkpoint(run: Path) -> Checkpoint:
    """The one with the lowest validation loss, or the last if none has a reading."""
    found = list_checkpoints(run)
    if not found:
        raise PapaganError(f"{run} holds no checkpoint yet.")
    read = [checkpoint for checkpoint in found if checkpoint.validation_loss is not None]
    return min(read, key=lambda checkpoint: checkpoint.validation_loss or 0.0) if read else found[-1]


def checkpoint_source(path: Path, base: Path | None = None) -> "Source":
    """The model of a checkpoint, in float32. A run folder means its best checkpoint.

    Adapters are merged into the model that they were trained on, which is at `base` if it has moved.
    """
    import torch

    from papagan.formats.source import cast, folder_source, merged

    checkpoint = best_checkpoint(path) if is_run(path) else open_checkpoint(path)
    if checkpoint.base is None:
        return folder_source(checkpoint.path)
    source = merged(folder_source(_base_folder(checkpoint.base, base)), checkpoint.path)
    return replace(cast(source, torch.float32), assets=read_assets(checkpoint.path))


def _base_folder(base: dict[str, str], folder: Path | None) -> Path:
    if folder is None:
        if base["name"] == MINI.name and base["fingerprint"] == fingerprint(FIRST_MINI):
            return FIRST_MINI
        folder = Path(base["folder"]) if Path(base["folder"]).is_dir() else locate(base["name"])
    if fingerprint(folder) != base["fingerprint"]:
        raise PapaganError(f"This checkpoint holds adapters for the model that was at {folder}, which has changed.")
    return folder
