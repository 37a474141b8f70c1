"""What names and shapes leave open, settled by how well each layout predicts Turkish."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import partial
from itertools import product

import torch
from torch import Tensor

from papagan.errors import PapaganError
from papagan.formats.assets import Assets
from papagan.formats.folder.names import listed
from papagan.formats.importer.names import Renamed
from papagan.formats.importer.overrides import HINT, Overrides
from papagan.formats.importer.passage import PASSAGE
from papagan.formats.source import Source, log_probabilities
from papagan.model.config import PapaganConfig, parameter_shapes

TOKENS = 256
# A winner is clear when every other layout costs this much more a token, and this many standard errors more.
LEAST_MARGIN = 0.05
LEAST_ERRORS = 4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    rope: str = "half"  # RoPE turns value i with i + half, or with its neighbour
    qkv: str = "blocks"  # a fused matrix holds all of q, then k, then v, or goes head by head
    gate: str = "first"  # which of two numbered matrices, or which half of a fused one
    down: str = "down"  # which numbered matrix leads out of the MLP


class Weights:
    """Renamed tensors as the model's parameters, under any layout."""

    def __init__(self, config: PapaganConfig, renamed: Renamed) -> None:
        self._config, self._renamed = config, renamed
        self._shapes = parameter_shapes(config)
        self._numbered = [n for n in "123" if f"blocks.0.mlp.{n}.weight" in renamed.tensors]

    def layouts(self, overrides: Overrides) -> list[Layout]:
        """Those that the map allows and under which every tensor is used and fits."""
        config, tensors = self._config, self._renamed.tensors
        options = {
            "rope": ["half", "adjacent"],
            "qkv": ["blocks", "heads"] if "blocks.0.attn.qkv.weight" in tensors else ["blocks"],
            "gate": ["first"] if "blocks.0.mlp.gate.weight" in tensors else ["first", "second"],
            "down": ["down"] if "blocks.0.mlp.down.weight" in tensors else self._numbered or ["down"],
        }
        for name in ("rope", "qkv", "gate"):
            if len(options[name]) > 1 and getattr(overrides, name):
                options[name] = [getattr(overrides, name)]
        if config.n_kv_heads == 1:
            options["qkv"] = options["qkv"][:1]  # one group: the two are the same
        faults = {layout: self._faults(layout) for layout in (Layout(*each) for each in product(*options.values()))}
        fewest = min(faults.values(), key=len)
        if fewest:
            raise PapaganError(f"The weights do not make a whole model: {listed(fewest)}. Correct the names {HINT}.")
        return [layout for layout, found in faults.items() if not found]

    def _faults(self, layout: Layout) -> list[str]:
        needed: dict[str, tuple[int, ...]] = {}
        for name, (rows, *rest) in self._shapes.items():
            holder = self._holder(name, layout)
            needed[holder] = (needed.get(holder, (0,))[0] + rows, *rest)
        faults = [f"{name} is missing" for name in needed if name not in self._renamed.tensors]
        for name, tensor in self._renamed.tensors.items():
            if name not in needed:
                faults.append(f"{self._renamed.keys[name]} is left over")
            elif tensor.shape != needed[name]:
                faults.append(f"{self._renamed.keys[name]} has shape {list(tensor.shape)}, not {list(needed[name])}")
        return faults

    def _holder(self, name: str, layout: Layout) -> str:
        """The renamed tensor that holds our parameter `name`."""
        *path, role, kind = name.split(".")
        inward = [n for n in self._numbered if n != layout.down]
        if role in ("q", "k", "v") and "blocks.0.attn.qkv.weight" in self._renamed.tensors:
            role = "qkv"
        elif role in ("gate", "up") and "blocks.0.mlp.gate_up.weight" in self._renamed.tensors:
            role = "gate_up"
        elif role in ("gate", "up") and len(inward) > 1:
            role = inward[(role == "gate") != (layout.gate == "first")]
        elif role == "down":
            role = layout.down
        return ".".join([*path, role, kind])

    def read(self, layout: Layout) -> Iterator[tuple[str, Tensor]]:
        config = self._config
        for name in self._shapes:
            holder, role = self._holder(name, layout), name.split(".")[-2]
            tensor = self._renamed.tensors[holder].read()
            if not tensor.is_floating_point():
                raise PapaganError(f"{self._renamed.keys[holder]} has type {tensor.dtype}, not a float type.")
            if ".qkv." in holder:
                groups = config.n_kv_heads if layout.qkv == "heads" else 1
                sizes = [n * config.head_dim // groups for n in (config.heads, config.n_kv_heads, config.n_kv_heads)]
                tensor = tensor.unflatten(0, (groups, -1)).split(sizes, 1)["qkv".index(role)].flatten(0, 1)
            elif ".gate_up." in holder:
                tensor = tensor.chunk(2)[(role == "gate") != (layout.gate == "first")]
            if layout.rope == "adjacent" and role in ("q", "k", "q_norm", "k_norm"):
                tensor = _from_adjacent_pairs(tensor, config.head_dim)
            yield name, tensor

    def describe(self, layout: Layout, layouts: list[Layout]) -> str:
        """What sets `layout` apart, in the map's words."""
        open_ = [f.name for f in fields(Layout) if len({getattr(each, f.name) for each in layouts}) > 1]
        words = {name: f"{name} {getattr(layout, name)}" for name in open_}
        if "gate" in words and self._numbered:
            words["gate"] += f" ({self._renamed.keys[self._holder('blocks.0.mlp.gate.weight', layout)]})"
        return ", ".join(words.values())


def _from_adjacent_pairs(tensor: Tensor, head_dim: int) -> Tensor:
    """Reorder the rows of q or k, made for a RoPE that turns neighbours, for ours."""
    return tensor.unflatten(0, (-1, head_dim // 2, 2)).transpose(1, 2).flatten(0, 2)


def choose(config: PapaganConfig, assets: Assets, renamed: Renamed, overrides: Overrides, notes: list[str]) -> Source:
    weights = Weights(config, renamed)
    layouts = weights.layouts(overrides)
    sources = {layout: Source(config, assets, partial(weights.read, layout)) for layout in layouts}
    if len(layouts) == 1:
        return sources[layouts[0]]
    tokens = torch.tensor([assets.tokenizer.encode_prompt(PASSAGE)[: min(TOKENS, config.context)]])
    losses = {}
    for number, layout in enumerate(layouts, 1):
        losses[layout] = -log_probabilities(sources[layout], tokens).nan_to_num(-1e4)
        about = weights.describe(layout, layouts)
        log.info("  Layout %d of %d (%s): loss %.2f", number, len(layouts), about, losses[layout].mean())
    best, *others = ranked = sorted(layouts, key=lambda layout: losses[layout].mean().item())
    chance = math.log(config.vocab_size)
    if losses[best].mean() >= chance or not all(_clearly_worse(losses[other] - losses[best]) for other in others):
        table = listed([f"{weights.describe(each, layouts)}: {losses[each].mean():.2f}" for each in ranked])
        raise PapaganError(
            f"No layout of these weights is clearly the best on Turkish text (loss a token: {table}; "
            f'chance: {chance:.2f}). Say which is right, such as {{"rope": "adjacent"}}, {HINT}.'
        )
    notes.append(
        f"Chosen by the loss on a Turkish passage: {weights.describe(best, layouts)}. It scores "
        f"{losses[best].mean():.2f} a token, and the next of {len(layouts)} layouts {losses[others[0]].mean():.2f}."
    )
    return sources[best]


def _clearly_worse(extra: Tensor) -> bool:
    return bool(extra.mean() > max(LEAST_MARGIN, LEAST_ERRORS * extra.std().item() / math.sqrt(len(extra))))
