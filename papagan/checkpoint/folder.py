"""The weights of a model folder (the Hugging Face layout): a strict reader and a writer."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from papagan.errors import PapaganError
from papagan.files import require_free, write_aside, write_json
from papagan.formats.assets import Assets, write_assets
from papagan.formats.folder.config import read_config, to_hf
from papagan.formats.folder.names import NOT_A_WEIGHT, listed, split_stored, stored_layout, stored_name, to_stored
from papagan.formats.folder.tensor_files import WEIGHTS, open_tensors, save_tensors, weight_names
from papagan.model.config import PapaganConfig
from papagan.model.transformer import Papagan

_FLOATS = {"F64", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2"}


def load_model(folder: Path, dtype: torch.dtype | None = None, device: torch.device | str = "cpu") -> Papagan:
    """Read one tensor at a time, so that memory peaks near one copy. Without `dtype`, each keeps its stored type."""
    config = read_config(folder)
    weights = {name: tensor.to(device, dtype) for name, tensor in read_weights(folder, config)}
    model = Papagan.skeleton(config)
    model.load_state_dict(weights, assign=True)
    return model.eval()


def read_weights(folder: Path, config: PapaganConfig) -> Iterator[tuple[str, Tensor]]:
    """Every parameter under our name, after checking all names and shapes."""
    expected = Papagan.skeleton(config).state_dict()
    layout = stored_layout(config, expected)
    with ExitStack() as stack:
        files = _open(folder, stack)
        if config.tied:
            _drop_tied_head(folder, config, files)
        shapes = {key: [sum(len(expected[n]) for n in ns), *expected[ns[0]].shape[1:]] for key, ns in layout.items()}
        _check(folder, shapes, files)
        for key, names in layout.items():
            yield from zip(names, split_stored(config, files[key].get_tensor(key), len(names)), strict=True)


def _open(folder: Path, stack: ExitStack) -> dict[str, Any]:
    """Each stored tensor's open file."""
    files: dict[str, Any] = {}
    for path in (folder / name for name in weight_names(folder)):
        if not path.is_file():
            raise PapaganError(f"{path} is missing: the weights must be in safetensors files.")
        file = stack.enter_context(open_tensors(path))
        for key in file.keys():  # noqa: SIM118 (not a dict)
            if key in files:
                raise PapaganError(f"{folder} holds the weight {key} in two shards.")
            if not NOT_A_WEIGHT.search(key):
                files[key] = file
    return files


def _drop_tied_head(folder: Path, config: PapaganConfig, files: dict[str, Any]) -> None:
    head, embed = stored_name(config, "head.weight"), stored_name(config, "embed.weight")
    if head in files and embed in files:
        if not torch.equal(files[head].get_tensor(head), files[embed].get_tensor(embed)):
            raise PapaganError(
                f"{folder}: tie_word_embeddings is true, yet {head} differs from {embed}. "
                "If the head was trained apart, set it to false in config.json."
            )
        del files[head]


def _check(folder: Path, shapes: dict[str, list[int]], files: dict[str, Any]) -> None:
    faults = [f"{key} is missing" for key in shapes if key not in files]
    for key, file in files.items():
        found = file.get_slice(key)
        if key not in shapes:
            faults.append(f"{key} is not part of this model")
        elif found.get_shape() != shapes[key]:
            faults.append(f"{key} has shape {found.get_shape()}, not {shapes[key]}")
        elif found.get_dtype() not in _FLOATS:
            faults.append(f"{key} has type {found.get_dtype()}, not a float type")
    if faults:
        raise PapaganError(f"The weights in {folder} do not fit its config.json: {listed(faults)}.")


def save_model(folder: Path, config: PapaganConfig, weights: Mapping[str, Tensor], assets: Assets) -> None:
    """Write a whole model folder from a state dict. `folder` must be absent or empty."""
    require_free(folder)
    with write_aside(folder) as draft:
        draft.mkdir()
        save_tensors(draft / WEIGHTS, dict(to_stored(config, weights)))
        write_description(draft, config, weights["embed.weight"].dtype, assets)


def write_description(folder: Path, config: PapaganConfig, dtype: torch.dtype, assets: Assets) -> None:
    """Everything in a model folder but the weights."""
    ids = {"bos_token_id": assets.tokenizer.bos_id, "eos_token_id": assets.tokenizer.eos_id}
    write_json(folder / "config.json", to_hf(config) | ids | {"torch_dtype": str(dtype).removeprefix("torch.")})
    write_assets(folder, assets)
