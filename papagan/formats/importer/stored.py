"""The tensors of a checkpoint in whichever container it really is, read on demand."""

import json
import pickle
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from papagan.errors import PapaganError
from papagan.formats.folder.names import shard_names
from papagan.formats.folder.tensor_files import open_tensors
from papagan.formats.importer.detect import is_pickle

_WEIGHT_KEYS = ("model", "state_dict", "model_state_dict", "model_state", "module", "weights")
_SETTING_KEYS = ("config", "cfg", "model_config", "model_args", "args", "hparams", "lora_config", "lora", "lora_alpha")


@dataclass(frozen=True)
class StoredTensor:
    shape: tuple[int, ...]
    read: Callable[[], Tensor]


@dataclass
class Stored:
    tensors: dict[str, StoredTensor] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # what was saved beside the weights


class _StandIn:
    """Takes the place of a pickled class or function: it keeps the object's fields and runs none of its code."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


def load_pickle(path: Path) -> Any:
    """A `torch.save` file, mapped where it can be. Only tensors and plain data are built from it."""
    try:
        zipped = zipfile.is_zipfile(path)
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipped else []
        stand_ins: list[Any] = [(type("StandIn", (_StandIn,), {}), name) for name in names]
        with tempfile.TemporaryDirectory() as scratch, torch.serialization.safe_globals(stand_ins):
            # torch.load picks its reader by the file's suffix, which may lie.
            link = Path(scratch) / "checkpoint.pt"
            link.symlink_to(path.resolve())
            return torch.load(link, map_location="cpu", weights_only=True, mmap=zipped)
    except pickle.UnpicklingError:
        raise PapaganError(
            f"{path} is damaged, or holds objects that only running its code could build. "
            "Save the bare state_dict() with torch.save or safetensors."
        ) from None
    except (RuntimeError, ValueError, EOFError, LookupError) as error:
        raise PapaganError(f"{path} is cut off or is not a PyTorch file ({error}). Fetch it again.") from None


def read_stored(path: Path) -> Stored:
    """`path` is a safetensors file, a `torch.save` file, or an index of such files."""
    if not path.is_file():
        raise PapaganError(f"{path} is missing.")
    if path.suffix != ".json":
        return _from_pickle(path) if is_pickle(path) else _from_safetensors(path)
    whole = Stored()
    for name in shard_names(path):
        if name.endswith(".json"):
            raise PapaganError(f"{path} lists {name}, which is not a file of weights.")
        shard = read_stored(path.parent / name)
        twice = whole.tensors.keys() & shard.tensors.keys()
        if twice:
            raise PapaganError(f"{path.parent} holds the weight {min(twice)} in two shards.")
        whole.tensors |= shard.tensors
    return whole


def _from_safetensors(path: Path) -> Stored:
    file, stored = open_tensors(path), Stored()
    for key in file.keys():  # noqa: SIM118 (not a dict)
        stored.tensors[key] = StoredTensor(tuple(file.get_slice(key).get_shape()), partial(file.get_tensor, key))
    for key, text in (file.metadata() or {}).items():
        with suppress(ValueError):
            stored.settings[key] = json.loads(text)
    return stored


def _from_pickle(path: Path) -> Stored:
    saved = load_pickle(path)
    if not isinstance(saved, Mapping):
        raise PapaganError(f"{path} holds a whole pickled object, not named weights. Save the model's state_dict().")
    state = next((saved[key] for key in _WEIGHT_KEYS if isinstance(saved.get(key), Mapping)), saved)
    tensors = {str(k): StoredTensor(tuple(v.shape), v.detach) for k, v in state.items() if isinstance(v, Tensor)}
    if not tensors:
        raise PapaganError(f"{path} holds no weights at its top or under any of: {', '.join(_WEIGHT_KEYS)}.")
    settings = {key: saved[key] for key in _SETTING_KEYS if key in saved}
    return Stored(tensors, {k: vars(v) if isinstance(v, _StandIn) else v for k, v in settings.items()})
