"""What a run minimises. The loop asks an `Objective` for batches, for their loss, and for validation figures."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from papagan_training.train.packing import Packing
from papagan_training.train.world import World


class Guides(NamedTuple):
    """Places at which the target is a distribution, given by its likeliest tokens."""

    places: Tensor
    ids: Tensor  # [places, tokens]
    shares: Tensor  # their probabilities
    weights: Tensor  # of the places

    def to(self, device: torch.device, non_blocking: bool) -> "Guides":
        return Guides._make(each.to(device, non_blocking=non_blocking) for each in self)


class Batch(NamedTuple):
    """Without a packing, every token has a target. With one, only the tokens at `places` do."""

    tokens: Tensor  # [sequences, length]
    targets: Tensor
    packing: Packing | None = None
    places: Tensor | None = None
    weights: Tensor | None = None  # of the targets
    counts: tuple[int, ...] = ()  # the targets of each sequence in the packing
    guides: Guides | None = None

    def to(self, device: torch.device) -> "Batch":
        moves = Tensor | Guides
        return Batch._make(each.to(device, non_blocking=True) if isinstance(each, moves) else each for each in self)


class Part(NamedTuple):
    """One process's share of every batch. All get equally many micro-batches, as each one is a collective call."""

    rank: int = 0
    of: int = 1


@dataclass(frozen=True)
class Work:
    batches: list[Batch]  # this process's
    tokens: int  # of all processes together
    weight: float  # by which their summed loss is divided


class Objective(ABC):
    """A step's batches depend on its number alone, so resuming needs no cursor."""

    longest: int  # tokens in a sequence, at most
    typical: float  # tokens in the sequence that the average token lies in
    step_tokens: float  # on average
    target_share: float = 1.0  # of the tokens
    validates: bool

    def prepare(self, run: Path, world: World) -> None:  # noqa: B027
        """Every process calls this before it takes any step."""

    def whitening_sample(self) -> Batch | None:
        """Text like that of the run, if adapters should learn on whitened inputs."""
        return None

    @abstractmethod
    def micro_tokens(self, processes: int, limit: int) -> tuple[int, int]:
        """The micro-batch size to use under a limit, and the most tokens that one will then hold."""

    @abstractmethod
    def step(self, number: int, part: Part, micro_tokens: int) -> Work:
        """Steps count from 1."""

    def loss(self, learner: nn.Module, batch: Batch, scale: float) -> Tensor:
        """`scale` times the batch's summed loss, shaped [1]."""
        return learner(batch.tokens, batch.targets, batch.packing, batch.places, batch.weights, batch.guides, scale)

    @abstractmethod
    def validation(self, part: Part, micro_tokens: int) -> Work: ...

    def measure(self, learner: nn.Module, batch: Batch) -> Tensor:
        """The sums from which `figures` are made."""
        return self.loss(learner, batch, 1.0)

    @abstractmethod
    def figures(self, sums: list[float], work: Work) -> dict[str, float]:
        """With a `validation_loss` among them, the run keeps its best checkpoint and not its last."""

    def reached(self, figures: dict[str, float]) -> str | None:
        """Why no more steps are needed."""
        return None

    def conclude(self, run: Path, world: World) -> dict[str, Any]:
        """More fields of the result, once the first process has exported the model."""
        return {}


def loss_figures(total: float, targets: float, characters: int) -> dict[str, float]:
    return {
        "validation_loss": total / targets,
        "perplexity": math.exp(min(total / targets, 700)),
        "bits_per_character": total / math.log(2) / max(1, characters),
    }
