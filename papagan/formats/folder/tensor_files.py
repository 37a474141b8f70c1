"""Opening and writing safetensors files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from papagan.errors import PapaganError
from papagan.files import read_json

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"


def open_tensors(path: Path) -> Any:
    try:
        # Mapped pages would count as a second copy of the weights until the file is closed.
        return safe_open(path, "pt", backend="pread")
    except SafetensorError as error:
        raise PapaganError(f"{path} is cut off or is not a safetensors file ({error}). Fetch it again.") from None


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    path.touch()
    mode = path.stat().st_mode
    save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, path, {"format": "pt"})
    path.chmod(mode)  # safetensors leaves its file to the owner alone, so a container's user could not serve it


def shard_names(index: Path) -> list[str]:
    return sorted(set(read_json(index).get("weight_map", {}).values()))


def weight_names(folder: Path) -> list[str]:
    """The files that hold a model folder's weights."""
    return shard_names(folder / INDEX) if (folder / INDEX).exists() and not (folder / WEIGHTS).exists() else [WEIGHTS]
