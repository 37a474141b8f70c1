"""What names and shapes leave open, settled by how well each reading predicts Turkish."""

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
from papagan.formats.importer.overrides import HINT, Overrides
from papagan.formats.importer.passage import PASSAGE
from papagan.formats.importer.placing import Placed
from papagan.formats.source import Source, log_probabilities
from papagan.model.config import PapaganConfig
from papagan.model.transformer import Papagan

TOKENS = 256
# A winner is clear when every other reading costs this much more a token, and this many standard errors more.
LEAST_MARGIN = 0.05
LEAST_ERRORS = 4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading:
    rope: str = "half"  # RoPE turns value i with i + half, or with its neighbour
    qkv: str = "blocks"  # a fused matrix holds all of q, then k, then v, or goes head by head
    gate: str = "first"  # which of two numbered matrices, or which half of a fused one
    down: str = "down"  # which numbered matrix leads out of the MLP


class Weights:
    """Placed tensors as the model's parameters, under any reading."""

    def __init__(self, config: PapaganConfig, placed: Placed) -> None:
        self._config, self._placed = config, placed
        self._shapes = {name: tuple(p.shape) for name, p in Papagan.skeleton(config).state_dict().items()}
        self._numbered = [n for n in "123" if f"blocks.0.mlp.{n}.weight" in placed.tensors]

    def readings(self, overrides: Overrides) -> list[Reading]:
        """Those that the map allows and under which every tensor is used and fits."""
        config, tensors = self._config, self._placed.tensors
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
        faults = {reading: self._faults(reading) for reading in (Reading(*each) for each in product(*options.values()))}
        if fewest := min(faults.values(), key=len):
            raise PapaganError(f"The weights do not make a whole model: {listed(fewest)}. Correct the names {HINT}.")
        return [reading for reading, found in faults.items() if not found]

    def _faults(self, reading: Reading) -> list[str]:
        needed: dict[str, tuple[int, ...]] = {}
        for name, (rows, *rest) in self._shapes.items():
            home = self._home(name, reading)
            needed[home] = (needed.get(home, (0,))[0] + rows, *rest)
        faults = [f"{name} is missing" for name in needed if name not in self._placed.tensors]
        for name, tensor in self._placed.tensors.items():
            if name not in needed:
                faults.append(f"{self._placed.keys[name]} is left over")
            elif tensor.shape != needed[name]:
                faults.append(f"{self._placed.keys[name]} has shape {list(tensor.shape)}, not {list(needed[name])}")
        return faults

    def _home(self, name: str, reading: Reading) -> str:
        """The placed tensor that holds our parameter `name`."""
        *path, role, kind = name.split(".")
        inward = [n for n in self._numbered if n != reading.down]
        if role in ("q", "k", "v") and "blocks.0.attn.qkv.weight" in self._placed.tensors:
            role = "qkv"
        elif role in ("gate", "up") and "blocks.0.mlp.gate_up.weight" in self._placed.tensors:
            role = "gate_up"
        elif role in ("gate", "up") and len(inward) > 1:
            role = inward[(role == "gate") != (reading.gate == "first")]
        elif role == "down":
            role = reading.down
        return ".".join([*path, role, kind])

    def read(self, reading: Reading) -> Iterator[tuple[str, Tensor]]:
        config = self._config
        for name in self._shapes:
            home, role = self._home(name, reading), name.split(".")[-2]
            tensor = self._placed.tensors[home].read()
            if not tensor.is_floating_point():
                raise PapaganError(f"{self._placed.keys[home]} has type {tensor.dtype}, not a float type.")
            if ".qkv." in home:
                groups = config.n_kv_heads if reading.qkv == "heads" else 1
                sizes = [n * config.head_dim // groups for n in (config.heads, config.n_kv_heads, config.n_kv_heads)]
                tensor = tensor.unflatten(0, (groups, -1)).split(sizes, 1)["qkv".index(role)].flatten(0, 1)
            elif ".gate_up." in home:
                tensor = tensor.chunk(2)[(role == "gate") != (reading.gate == "first")]
            if reading.rope == "adjacent" and role in ("q", "k", "q_norm", "k_norm"):
                tensor = from_adjacent_pairs(tensor, config.head_dim)
            yield name, tensor

    def describe(self, reading: Reading, readings: list[Reading]) -> str:
        """What sets `reading` apart, in the map's words."""
        open_ = [f.name for f in fields(Reading) if len({getattr(each, f.name) for each in readings}) > 1]
        words = {name: f"{name} {getattr(reading, name)}" for name in open_}
        if "gate" in words and self._numbered:
            words["gate"] += f" ({self._placed.keys[self._home('blocks.0.mlp.gate.weight', reading)]})"
        return ", ".join(words.values())


def from_adjacent_pairs(tensor: Tensor, head_dim: int) -> Tensor:
    """Reorder the rows of q or k, made for a RoPE that turns neighbours, for ours."""
    return tensor.unflatten(0, (-1, head_dim // 2, 2)).transpose(1, 2).flatten(0, 2)


def choose(config: PapaganConfig, assets: Assets, placed: Placed, overrides: Overrides, notes: list[str]) -> Source:
    weights = Weights(config, placed)
    readings = weights.readings(overrides)
    sources = {reading: Source(config, assets, partial(weights.read, reading)) for reading in readings}
    if len(readings) == 1:
        return sources[readings[0]]
    tokens = torch.tensor([assets.tokenizer.encode_prompt(PASSAGE)[: min(TOKENS, config.context)]])
    losses = {}
    for number, reading in enumerate(readings, 1):
        losses[reading] = -log_probabilities(sources[reading], tokens).nan_to_num(-1e4)
        about = weights.describe(reading, readings)
        log.info("  Reading %d of %d (%s): loss %.2f", number, len(readings), about, losses[reading].mean())
    best, *others = ranked = sorted(readings, key=lambda reading: losses[reading].mean().item())
    chance = math.log(config.vocab_size)
    if losses[best].mean() >= chance or not all(_clearly_worse(losses[other] - losses[best]) for other in others):
        table = listed([f"{weights.describe(each, readings)}: {losses[each].mean():.2f}" for each in ranked])
        raise PapaganError(
            f"No reading of these weights is clearly the best on Turkish text (loss a token: {table}; "
            f'chance: {chance:.2f}). Say which is right, such as {{"rope": "adjacent"}}, {HINT}.'
        )
    notes.append(
        f"Chosen by the loss on a Turkish passage: {weights.describe(best, readings)}. It scores "
        f"{losses[best].mean():.2f} a token, and the next of {len(readings)} readings {losses[others[0]].mean():.2f}."
    )
    return sources[best]


def _clearly_worse(extra: Tensor) -> bool:
    return bool(extra.mean() > max(LEAST_MARGIN, LEAST_ERRORS * extra.std().item() / math.sqrt(len(extra))))
