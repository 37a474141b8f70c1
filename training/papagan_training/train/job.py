"""What `pretrain` and `sft` hand to the loop, and what comes back."""

import zlib
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from papagan.checkpoint.locate import is_gguf, locate
from papagan.errors import PapaganError
from papagan.formats.assets import Assets
from papagan.formats.folder.config import read_config
from papagan.formats.folder.names import part_of
from papagan.formats.folder.tensor_files import read_weights
from papagan.model.config import PapaganConfig
from papagan.model.transformer import Papagan
from papagan_training.train.objectives import Objective
from papagan_training.train.settings import Parallel, Training
from papagan_training.train.tuning import Tuning


@dataclass(frozen=True)
class Job:
    kind: str
    settings: Training
    config: PapaganConfig
    assets: Assets
    objective: Objective
    steps: int
    lr: float
    validate_every: int
    identity: dict[str, Any]  # of the data and the first weights: what must not change when the run resumes
    described: dict[str, Any]  # the data and the base model, for people
    start: Path | None = None  # the model folder with the first weights
    tuning: Tuning | None = None
    parallel: Parallel = field(default_factory=Parallel)

    def first_weights(self, names: Container[str]) -> Iterator[tuple[str, Tensor]]:
        if self.start is None:
            return random_weights(self.config, self.settings.seed, names)
        return read_weights(self.start, read_config(self.start))


@dataclass(frozen=True)
class Result:
    model: str
    adapter: str | None
    steps: int
    tokens: int
    seconds: float
    best_step: int  # the step that `model` is from
    loss: float  # on the last step's batch
    validation_loss: float | None  # these three are of `model`
    perplexity: float | None
    bits_per_character: float | None
    stopped: str | None  # why the run ended before its last step
    comparison: dict[str, Any] | None = None  # of the model before and after fine-tuning


def locate_trainable(model: str) -> Path:
    if is_gguf(Path(model)):
        raise PapaganError(f"{model} is a GGUF, which cannot be trained. Name the model folder that it was made from.")
    return locate(model)


def random_weights(config: PapaganConfig, seed: int, names: Container[str]) -> Iterator[tuple[str, Tensor]]:
    """A new model, one block in memory at a time. Each has its own seed, so every layout starts from the same model."""
    model = Papagan.skeleton(config)
    for unit in dict.fromkeys(part_of(name) for name in model.state_dict() if name in names):
        module = model.get_submodule(unit).to_empty(device="cpu")
        torch.manual_seed(zlib.crc32(f"{seed} {unit}".encode()))
        model.reset_parameters()
        yield from module.state_dict(prefix=f"{unit}.").items()
        module.to("meta")
