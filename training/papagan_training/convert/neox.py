"""A GPT-NeoX training checkpoint (`global_stepN`), its tensor-parallel shards merged a layer at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from papagan.errors import PapaganError
from papagan.files import read_text
from papagan.formats.folder.arrays import split_stored
from papagan.formats.folder.names import NOT_A_WEIGHT, listed, stored_layout, stored_shape
from papagan.formats.folder.tensor_files import to_array, to_tensor
from papagan.formats.importer.stored import load_pickle
from papagan.model.config import PapaganConfig, neox_config, parameter_shapes
from papagan_training.convert.neox_settings import NeoXSettings, read_neox_settings

_OUTSIDE = {
    "gpt_neox.embed_in": "word_embeddings",
    "gpt_neox.final_layer_norm": "norm",
    "embed_out": "final_linear",
}
_RANK = re.compile(r"(?:-model|mp_rank)_(\d+)")


def is_neox_checkpoint(path: Path) -> bool:
    """A step's folder, or the folder that holds the steps."""
    return any(path.glob("*model_states.pt")) or any(path.glob("global_step*/*model_states.pt"))


@dataclass(frozen=True)
class NeoXCheckpoint:
    folder: Path
    settings: NeoXSettings
    ranks: int
    pipelined: bool

    @classmethod
    def open(cls, path: Path, yaml_files: Sequence[Path] = ()) -> "NeoXCheckpoint":
        folder = _step_folder(path)
        files = yaml_files or sorted(folder.glob("configs/*.y*ml")) or sorted(folder.parent.glob("configs/*.y*ml"))
        if not files:
            raise PapaganError(f"{folder} has no configs/ with the training YAML. Give it with --neox-config FILE.")
        settings = read_neox_settings(files)
        pipelined = settings.pipe_parallel_size > 0 or any(folder.glob("layer_*-model_states.pt"))
        checkpoint = cls(folder, settings, settings.model_parallel_size, pipelined)
        checkpoint._check_files()
        return checkpoint

    def _check_files(self) -> None:
        layers = self.settings.num_layers
        indices = [0, *range(2, layers + 2), layers + 3] + [layers + 4] * self.settings.no_weight_tying
        needed = {self._file(index, rank) for index in indices for rank in range(self.ranks)}
        missing = sorted(path.name for path in needed if not path.is_file())
        if missing:
            raise PapaganError(f"{self.folder} lacks these shards: {listed(missing)}.")
        for path in self.folder.glob("layer_*-model_states.pt" if self.pipelined else "mp_rank_*_model_states.pt"):
            rank = _RANK.search(path.name)
            if rank and int(rank[1]) >= self.ranks:
                raise PapaganError(f"The YAML says model_parallel_size is {self.ranks}, yet there is a {path.name}.")

    def _file(self, index: int, rank: int) -> Path:
        if self.pipelined:
            return self.folder / f"layer_{index:02}-model_{rank:02}-model_states.pt"
        return self.folder / f"mp_rank_{rank:02}_model_states.pt"

    def _shard(self, index: int, rank: int) -> dict[str, Tensor]:
        """Mapped anew for each layer, so that the pages of earlier layers are let go."""
        state, prefix = load_pickle(self._file(index, rank)), ""
        if not self.pipelined:
            state, prefix = state.get("module") or {}, f"sequential.{index}."
        return {
            key.removeprefix(prefix).replace("linear1", "dense_h_to_4h").replace("linear2", "dense_4h_to_h"): tensor
            for key, tensor in state.items()
            if key.startswith(prefix) and isinstance(tensor, Tensor) and not NOT_A_WEIGHT.search(f".{key}")
        }

    def _layer(self, index: int) -> dict[str, Tensor]:
        shards = [self._shard(index, rank) for rank in range(self.ranks)]
        for rank, shard in enumerate(shards):
            if not shard or _shapes(shard) != _shapes(shards[0]):
                raise PapaganError(f"Layer {index} in {self._file(index, rank)} is empty or unlike rank 0's.")
        return {key: self._merge(key, [shard[key] for shard in shards]) for key in shards[0]}

    def _merge(self, key: str, shards: list[Tensor]) -> Tensor:
        row_parallel = key.startswith(("attention.dense.", "mlp.dense_4h_to_h."))
        if key == "final_linear.weight":  # output_layer_parallelism may be row or column
            return torch.cat(shards, dim=int(shards[0].shape[1] != self.settings.hidden_size))
        if "norm." in key:
            return torch.stack(shards).double().mean(0).to(shards[0].dtype)
        if not row_parallel or key.endswith(".weight"):
            return torch.cat(shards, dim=int(row_parallel))
        if self.settings.gpt_j_residual:  # each rank added its own bias before the all-reduce
            return torch.stack(shards).double().sum(0).to(shards[0].dtype)
        return shards[0]  # added once after it, so the shards are copies

    def config(self) -> PapaganConfig:
        settings, head = self.settings, self.settings.num_layers + 4
        separate_head = self._file(head, 0).exists() and "final_linear.weight" in self._shard(head, 0)
        if separate_head and not settings.no_weight_tying:
            raise PapaganError(f"{self.folder} has a head of its own, yet its YAML does not set no_weight_tying.")
        config = neox_config(
            vocab_size=len(self._matrix(0, "word_embeddings.weight")) * self.ranks,
            layers=settings.num_layers,
            width=settings.hidden_size,
            heads=settings.num_attention_heads,
            rotary_fraction=settings.rotary_pct,
            context=settings.max_position_embeddings or settings.seq_length,
        )
        return replace(
            config,
            mlp_width=len(self._matrix(2, "mlp.dense_h_to_4h.weight")) * self.ranks,
            tied=not settings.no_weight_tying,
            parallel_residual=settings.gpt_j_residual,
            norm_eps=settings.layernorm_epsilon,
            rope_base=settings.rotary_emb_base,
        )

    def _matrix(self, index: int, key: str) -> Tensor:
        shard = self._shard(index, 0)
        if key not in shard:
            raise PapaganError(f"{self._file(index, 0)} lacks {key}.")
        return shard[key]

    def weights(self, config: PapaganConfig) -> Iterator[tuple[str, Tensor]]:
        expected = parameter_shapes(config)
        by_index: dict[int, dict[str, list[str]]] = {}
        for stored, names in stored_layout(config, expected).items():
            index, key = _place(stored, config.layers)
            by_index.setdefault(index, {})[key] = names
        for index, wanted in by_index.items():
            layer = self._layer(index)
            shapes = {key: list(stored_shape(expected, names)) for key, names in wanted.items()}
            found = _shapes(layer)
            if found != shapes:
                odd = [key for key in found | shapes if found.get(key) != shapes.get(key)]
                faults = [f"{key} is {found.get(key, 'absent')}, not {shapes.get(key, 'absent')}" for key in odd]
                raise PapaganError(f"Layer {index} of {self.folder} does not fit the YAML: {listed(faults)}.")
            parts: dict[str, np.ndarray] = {}
            for key, names in wanted.items():
                parts.update(zip(names, split_stored(config, to_array(layer[key]), len(names)), strict=True))
            yield from ((name, to_tensor(parts[name])) for name in expected if name in parts)


def _shapes(tensors: dict[str, Tensor]) -> dict[str, list[int]]:
    return {key: list(tensor.shape) for key, tensor in tensors.items()}


def _place(stored: str, layers: int) -> tuple[int, str]:
    """The pipeline index and key of a transformers name. Indices 1 and layers + 2 hold no weights."""
    block = re.fullmatch(r"gpt_neox\.layers\.(\d+)\.(.+)", stored)
    if block:
        return int(block[1]) + 2, block[2]
    module, _, kind = stored.rpartition(".")
    index = dict(zip(_OUTSIDE, (0, layers + 3, layers + 4), strict=True))[module]
    return index, f"{_OUTSIDE[module]}.{kind}"


def _step_folder(path: Path) -> Path:
    if any(path.glob("*model_states.pt")):
        return path
    if (path / "latest").is_file():
        latest = path / read_text(path / "latest").strip()
        if latest.is_dir():
            return latest
    steps = sorted((step.name for step in path.glob("global_step*")), key=lambda name: (len(name), name))
    if len(steps) > 1:
        raise PapaganError(f"{path} holds several steps and no `latest` file. Name one, such as {path / steps[-1]}.")
    return path / steps[0]
