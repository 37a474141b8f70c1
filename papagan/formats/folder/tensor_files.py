"""Safetensors files, and the weights of a model folder, as torch tensors."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from papagan.errors import PapaganError
from papagan.formats.folder.arrays import read_arrays, save_arrays
from papagan.model.config import PapaganConfig


def to_tensor(array: np.ndarray) -> Tensor:
    """Shares the array's memory. By way of integers, as torch does not know ml_dtypes' types."""
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def to_array(tensor: Tensor) -> np.ndarray:
    integers = tensor.detach().cpu().view(getattr(torch, f"int{8 * tensor.itemsize}"))
    return integers.numpy().view(str(tensor.dtype).removeprefix("torch."))


def read_weights(folder: Path, config: PapaganConfig) -> Iterator[tuple[str, Tensor]]:
    return ((name, to_tensor(array)) for name, array in read_arrays(folder, config))


def open_tensors(path: Path) -> Any:
    try:
        # Mapped pages would count as a second copy of the weights until the file is closed.
        return safe_open(path, "pt", backend="pread")
    except SafetensorError as error:
        raise PapaganError(f"{path} is cut off or is not a safetensors file ({error}). Fetch it again.") from None


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    save_arrays(path, {name: to_array(tensor) for name, tensor in tensors.items()})
