"""A model that is read a tensor at a time, and what that allows in little memory: merge, cast and score."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, starmap
from pathlib import Path

import torch
from torch import Tensor

from papagan.formats.adapter import read_adapter
from papagan.formats.assets import Assets, read_assets
from papagan.formats.folder.config import read_config
from papagan.formats.folder.names import part_of
from papagan.formats.folder.tensor_files import read_weights, to_array, to_tensor
from papagan.model.config import PapaganConfig
from papagan.model.rope import rotation
from papagan.model.transformer import Papagan, causal_attention


@dataclass(frozen=True)
class Source:
    config: PapaganConfig
    assets: Assets
    weights: Callable[[], Iterator[tuple[str, Tensor]]]  # each call reads anew, in the model's own order
    notes: tuple[str, ...] = ()  # what was inferred on the way, for the user
    origin: Path | None = None  # the folder whose config.json is carried through to what is written


def folder_source(folder: Path) -> Source:
    config = read_config(folder)
    return Source(config, read_assets(folder), lambda: read_weights(folder, config), origin=folder)


def cast(source: Source, dtype: torch.dtype) -> Source:
    return replace(source, weights=lambda: ((name, tensor.to(dtype)) for name, tensor in source.weights()))


def merged(source: Source, folder: Path) -> Source:
    """With the peft adapter in `folder`. The weights that it changes come in float32."""
    adapter = read_adapter(folder, source.config)

    def embedding() -> Tensor:
        return next(source.weights())[1]

    def apply(name: str, weight: Tensor) -> tuple[str, Tensor]:
        return name, to_tensor(adapter.apply(name, to_array(weight)))

    def weights() -> Iterator[tuple[str, Tensor]]:
        yield from starmap(apply, source.weights())
        if source.config.tied and not config.tied:
            yield apply("head.weight", embedding())

    config = adapter.merged_config(source.config, to_array(embedding()))
    return replace(source, config=config, weights=weights)


def by_part(source: Source) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """The weights of `embed`, of each block, of `norm` and of `head`, in turn."""
    return ((part, dict(weights)) for part, weights in groupby(source.weights(), lambda weight: part_of(weight[0])))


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
