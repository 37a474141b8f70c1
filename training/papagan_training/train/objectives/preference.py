"""Direct preference optimisation (Rafailov et al., 2023), with the model less its adapters as the reference."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from papagan.model.lora import LoRALinear
from papagan_training.train.examples import Lesson
from papagan_training.train.objectives import Batch, Part, Work
from papagan_training.train.objectives.rows import RowsObjective, divide

CHECKED_PAIRS = 64


class PreferenceObjective(RowsObjective):
    """Each lesson is a chosen and a rejected example. Their prompt is computed once."""

    def __init__(self, pairs: list[Lesson], held_out: list[Lesson], batch_size: int, seed: int, beta: float) -> None:
        super().__init__(pairs, batch_size, seed)
        self._beta, self._holds_out = beta, bool(held_out)
        self._checked = held_out or [pairs[row] for row in self.sample(CHECKED_PAIRS)]
        self._set_sizes([pair.examples for pair in pairs], [pair.examples for pair in self._checked])

    def step(self, number: int, part: Part, micro_tokens: int) -> Work:
        return _work([self.lessons[row] for row in self.rows_of_step(number)], part, micro_tokens)

    def validation(self, part: Part, micro_tokens: int) -> Work:
        return _work(self._checked, part, micro_tokens)

    def loss(self, learner: nn.Module, batch: Batch, scale: float) -> Tensor:
        return -scale * F.logsigmoid(self._margins(learner, batch)).sum(0, keepdim=True)

    def measure(self, learner: nn.Module, batch: Batch) -> Tensor:
        margins = self._margins(learner, batch)
        return torch.stack([-F.logsigmoid(margins).sum(), (margins > 0).sum()])

    def figures(self, sums: list[float], work: Work) -> dict[str, float]:
        name = "validation_loss" if self._holds_out else "pair_loss"
        return {name: sums[0] / work.weight, "preferred": sums[1] / work.weight}

    def _margins(self, learner: nn.Module, batch: Batch) -> Tensor:
        """For each pair, how much more the adapters have raised the chosen answer than the rejected one, times beta."""
        inputs = (batch.tokens, batch.targets, batch.packing, batch.places)
        with torch.no_grad(), _without_adapters(learner):
            reference = learner(*inputs)
        gains = torch.stack([each.sum() for each in (reference - learner(*inputs)).split(batch.counts)])
        margins = self._beta * (gains[0::2] - gains[1::2])
        return margins if len(batch.targets) else margins[:0]  # a batch that only keeps a process in step


def _work(pairs: Sequence[Lesson], part: Part, micro_tokens: int) -> Work:
    return Work(*divide([pair.examples for pair in pairs], part, micro_tokens), len(pairs))


@contextmanager
def _without_adapters(model: nn.Module) -> Iterator[None]:
    scales = {layer: layer.scale for layer in model.modules() if isinstance(layer, LoRALinear)}
    for layer in scales:
        layer.scale = 0.0
    try:
        yield
    finally:
        for layer, scale in scales.items():
            layer.scale = scale
