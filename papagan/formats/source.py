"""A model that is read a tensor at a time, and what that allows in little memory: merge, cast, write and score."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import torch
from torch import Tensor

from papagan.checkpoint.folder import read_weights, write_description
from papagan.errors import PapaganError
from papagan.files import write_json
from papagan.formats.assets import Assets, read_assets
from papagan.formats.folder.config import read_config
from papagan.formats.folder.names import part_of, to_stored
from papagan.formats.folder.tensor_files import INDEX, WEIGHTS, save_tensors
from papagan.formats.importer import NOTES
from papagan.model.config import PapaganConfig
from papagan.model.lora import read_adapter
from papagan.model.rope import rotation
from papagan.model.transformer import Papagan, causal_attention

SHARD_BYTES = 2**30


@dataclass(frozen=True)
class Source:
    config: PapaganConfig
    assets: Assets
    weights: Callable[[], Iterator[tuple[str, Tensor]]]  # each call reads anew, in the model's own order
    notes: tuple[str, ...] = ()  # what was inferred on the way, for the user


def folder_source(folder: Path) -> Source:
    config = read_config(folder)
    return Source(config, read_assets(folder), lambda: read_weights(folder, config))


def cast(source: Source, dtype: torch.dtype) -> Source:
    return replace(source, weights=lambda: ((name, tensor.to(dtype)) for name, tensor in source.weights()))


def merged(source: Source, folder: Path) -> Source:
    """With the peft adapter in `folder`. The weights that it changes come in float32."""
    adapter = read_adapter(folder, source.config)
    untie = source.config.tied and adapter.unties(next(source.weights())[1])

    def weights() -> Iterator[tuple[str, Tensor]]:
        yield from ((name, adapter.apply(name, tensor)) for name, tensor in source.weights())
        if untie:
            yield "head.weight", adapter.apply("head.weight", next(source.weights())[1])

    return replace(source, config=replace(source.config, tied=False) if untie else source.config, weights=weights)


def by_part(source: Source) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """The weights of `embed`, of each block, of `norm` and of `head`, in turn."""
    return ((part, dict(weights)) for part, weights in groupby(source.weights(), lambda weight: part_of(weight[0])))


def write_folder(folder: Path, source: Source) -> None:
    """Make the model folder `folder`, holding one shard in memory at a time, and check it against `source`."""
    folder.mkdir()
    shards: list[list[str]] = []
    for number, shard in enumerate(_shards(source)):
        save_tensors(folder / f"{number}.shard", shard)
        shards.append(list(shard))
        shard.clear()
    names = [f"model-{n + 1:05}-of-{len(shards):05}.safetensors" for n in range(len(shards))]
    for number, name in enumerate(names):
        (folder / f"{number}.shard").rename(folder / (name if len(shards) > 1 else WEIGHTS))
    if len(shards) > 1:
        places = {key: name for name, keys in zip(names, shards, strict=True) for key in keys}
        size = sum((folder / name).stat().st_size for name in names)
        write_json(folder / INDEX, {"metadata": {"total_size": size}, "weight_map": places})
    write_description(folder, source.config, next(source.weights())[1].dtype, source.assets)
    if source.notes:
        write_json(folder / NOTES, {"notes": source.notes})
    _check(folder, source)


def _shards(source: Source) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    for _, weights in by_part(source):
        if shard and sum(tensor.nbytes for tensor in (*shard.values(), *weights.values())) > SHARD_BYTES:
            yield shard
            shard = {}
        for key, tensor in to_stored(source.config, weights):
            if not all(bound.isfinite() for bound in tensor.aminmax()):
                raise PapaganError(f"The weight {key} holds values that are NaN, or too large for {tensor.dtype}.")
            # Slices of one fused matrix share memory, which safetensors refuses.
            shard[key] = tensor.clone(memory_format=torch.contiguous_format)
    yield shard


def _check(folder: Path, source: Source) -> None:
    for (_, written), (_, original) in zip(by_part(folder_source(folder)), by_part(source), strict=True):
        for name, tensor in written.items():
            if not torch.equal(tensor, original[name]):
                raise PapaganError(f"The weight {name} did not read back as it was written. Check the disk.")


@torch.no_grad()
def log_probabilities(source: Source, windows: Tensor) -> Tensor:
    """Of each token but the first in every row of `windows`, in float32, with one block in memory at a time."""
    config = source.config
    skeleton = Papagan.skeleton(config)
    turn = rotation(config, torch.arange(windows.shape[1]))
    for part, stored in by_part(source):
        weights = {name.removeprefix(f"{part}."): tensor.float() for name, tensor in stored.items()}
        if part in ("embed", "head"):
            head = weights["weight"]
        if part == "embed":
            hidden = head[windows]
        elif part != "head":
            arguments = (hidden,) if part == "norm" else (hidden, turn, causal_attention)
            hidden = torch.func.functional_call(skeleton.get_submodule(part), weights, arguments)
    rows = zip(hidden[:, :-1], windows[:, 1:, None], strict=True)
    return torch.cat([(states @ head.T).log_softmax(-1).gather(-1, targets)[:, 0] for states, targets in rows])
