"""The writer of model folders. Distributed training calls its two steps apart, each process writing some shards."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import torch
from torch import Tensor

from papagan.errors import PapaganError
from papagan.files import require_free, write_aside, write_json
from papagan.formats.assets import Assets, write_assets
from papagan.formats.folder.arrays import join_stored, save_arrays
from papagan.formats.folder.config import config_to_write
from papagan.formats.folder.names import INDEX, NOTES, WEIGHTS, part_of, stored_layout, stored_name
from papagan.formats.folder.tensor_files import read_weights, to_array
from papagan.formats.source import Source, by_part
from papagan.model.config import PapaganConfig, parameter_count, parameter_shapes

SHARD_BYTES = 2**30


def save_model(folder: Path, config: PapaganConfig, weights: Mapping[str, Tensor], assets: Assets) -> None:
    """Write a state dict as the model folder `folder`, which must be absent or empty."""
    require_free(folder)
    source = Source(config, assets, lambda: ((name, weights[name]) for name in parameter_shapes(config)))
    with write_aside(folder, replace=False) as draft:
        write_folder(draft, source)


def write_folder(folder: Path, source: Source) -> None:
    """Make the model folder `folder`, holding one shard in memory at a time, and check it against `source`."""
    folder.mkdir()
    parts: list[set[str]] = []
    for shard in _shards(source):
        if not parts:
            dtype = shard["embed.weight"].dtype
        write_shard(folder / f"{len(parts)}.shard", source.config, shard)
        parts.append(set(map(part_of, shard)))
        shard.clear()
    files: dict[str, str] = {}
    for number, held in enumerate(parts):
        name = f"model-{number + 1:05}-of-{len(parts):05}.safetensors" if len(parts) > 1 else WEIGHTS
        (folder / f"{number}.shard").rename(folder / name)
        files |= dict.fromkeys(held, name)
    write_description(folder, source.config, dtype, source.assets, files if len(parts) > 1 else None, source.origin)
    if source.notes:
        write_json(folder / NOTES, {"notes": source.notes})
    _check(read_weights(folder, source.config), source)


def write_shard(path: Path, config: PapaganConfig, weights: Mapping[str, Tensor]) -> None:
    """`weights` are whole parts of the model, as `part_of` cuts it, under our names."""
    layout = stored_layout(config, [name for name in parameter_shapes(config) if name in weights])
    save_arrays(
        path, {key: join_stored(config, [to_array(weights[n]) for n in names]) for key, names in layout.items()}
    )


def write_description(
    folder: Path,
    config: PapaganConfig,
    dtype: torch.dtype,
    assets: Assets,
    files: Mapping[str, str] | None = None,
    origin: Path | None = None,
) -> None:
    """Everything in a model folder but the weights. With several shards, `files` names the one that holds each part.

    `origin` is the folder of the model that this one descends from; by default, that of its tokenizer.
    """
    raw = config_to_write(config, str(dtype).removeprefix("torch."), origin or assets.tokenizer.folder)
    for field, token in (("bos_token_id", assets.tokenizer.bos_id), ("eos_token_id", assets.tokenizer.eos_id)):
        stated = raw.get(field)
        if token is None or (isinstance(stated, list) and token in stated):
            raw[field] = stated
        else:
            raw[field] = token
    write_json(folder / "config.json", raw)
    write_assets(folder, assets)
    if files:
        places = {stored_name(config, name): files[part_of(name)] for name in parameter_shapes(config)}
        size = parameter_count(config) * dtype.itemsize
        write_json(folder / INDEX, {"metadata": {"total_size": size}, "weight_map": places})


def _shards(source: Source) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    for _, weights in by_part(source):
        if shard and sum(tensor.nbytes for tensor in (*shard.values(), *weights.values())) > SHARD_BYTES:
            yield shard
            shard = {}
        for name, tensor in weights.items():
            if not all(bound.isfinite() for bound in tensor.aminmax()):
                key = stored_name(source.config, name)
                raise PapaganError(f"The weight {key} holds values that are NaN, or too large for {tensor.dtype}.")
        shard |= weights
    yield shard


def _check(written: Iterable[tuple[str, Tensor]], source: Source) -> None:
    for (name, tensor), (_, original) in zip(written, source.weights(), strict=True):
        if not torch.equal(tensor, original.cpu()):
            raise PapaganError(f"The weight {name} did not read back as it was written. Check the disk.")
