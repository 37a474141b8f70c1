"""Supervised fine-tuning: the answers of conversations."""

import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from papagan.tokenizer import Tokenizer
from papagan_training.train.before_after import BeforeAfter
from papagan_training.train.examples import Example, Lesson, examples_of
from papagan_training.train.objectives import Batch, Part, Work, loss_figures
from papagan_training.train.objectives.rows import RowsObjective, batch_of, divide
from papagan_training.train.rewording import Rewording
from papagan_training.train.world import World

Extra = Callable[[int], Sequence[Example]]  # more examples for the step of this number
OPENINGS = 3  # for each row of a step, rewordings with only the first tokens of the answer
CHECKED_ROWS = 64
LEARNT = 0.99
_SAMPLE_ROWS, _SAMPLE_TOKENS = 64, 4096  # at most, for whitening


class ChatObjective(RowsObjective):
    """Validation is on `held_out`. Without any, it counts the rows that are learnt, and their rewordings."""

    def __init__(
        self,
        lessons: list[Lesson],
        held_out: list[Lesson],
        tokenizer: Tokenizer,
        batch_size: int,
        seed: int,
        *,
        replay: Extra,
        rewording: Rewording | None,
        before_after: BeforeAfter,
        until_learnt: bool,
        whitened: bool,
    ) -> None:
        super().__init__(lessons, batch_size, seed)
        self._replay, self._rewording, self._before_after = replay, rewording, before_after
        self._until_learnt, self._whitened, self._holds_out = until_learnt, whitened, bool(held_out)
        self._checked = list(examples_of(held_out)) or self._examples(self.sample(CHECKED_ROWS), None)
        answers = (example.ids[example.weights > 0].tolist() for example in examples_of(held_out))
        self._characters = sum(len(tokenizer.decode(ids, continues=True)) for ids in answers)
        epoch = self._examples(range(len(lessons)), None) + [*replay(1), *before_after.kept(1)] * self.epoch_steps
        self._set_sizes([[example] for example in epoch], [[example] for example in self._checked])

    def _examples(self, rows: Sequence[int], step: int | None) -> list[Example]:
        """The rows with their rewordings. Outside a step, each row is there as it was written."""
        if self._rewording is None:
            return list(examples_of(self.lessons[row] for row in rows))
        draw = random.Random(f"{self.seed} {step}")
        examples: list[Example] = []
        for row in rows:
            reworded = step is not None and draw.random() < 0.6
            examples += self._rewording.whole(row, draw) if reworded else self.lessons[row].examples
            for _ in range(OPENINGS):
                # Rows from all over the sheet, so that a step tells more of them apart.
                examples += self._rewording.opening(row if step is None else draw.randrange(len(self.lessons)), draw)
        return examples

    def prepare(self, run: Path, world: World) -> None:
        self._before_after.ask_before(run, world)

    def whitening_sample(self) -> Batch | None:
        """Mostly general prompts, as it is their directions that the adapters should leave alone."""
        if self._rewording is None or not self._whitened:
            return None
        draw = random.Random(self.seed)
        examples: list[Example] = []
        for step, row in enumerate(self.sample(_SAMPLE_ROWS), 1):
            examples += [*self._rewording.whole(row, draw), *self._before_after.kept(step)]
            if batch_of(examples).tokens.numel() >= _SAMPLE_TOKENS:
                break
        return batch_of(examples)

    def step(self, number: int, part: Part, micro_tokens: int) -> Work:
        examples = self._examples(self.rows_of_step(number), number)
        return _work([*examples, *self._replay(number), *self._before_after.kept(number)], part, micro_tokens)

    def validation(self, part: Part, micro_tokens: int) -> Work:
        return _work(self._checked, part, micro_tokens)

    def measure(self, learner: nn.Module, batch: Batch) -> Tensor:
        losses = learner(batch.tokens, batch.targets, batch.packing, batch.places)
        # A token that has over half of the probability is the one that greedy decoding takes.
        learnt = [each.max() < math.log(2) for each in losses.split(batch.counts) if len(each)]
        return torch.stack([losses @ batch.weights, sum(learnt, losses.new_zeros(()))])

    def figures(self, sums: list[float], work: Work) -> dict[str, float]:
        if self._holds_out:
            return loss_figures(sums[0], work.weight, self._characters)
        return {"answer_loss": sums[0] / work.weight, "learnt": sums[1] / len(self._checked)}

    def reached(self, figures: dict[str, float]) -> str | None:
        return "the rows are learnt" if self._until_learnt and figures.get("learnt", 0) >= LEARNT else None

    def conclude(self, run: Path, world: World) -> dict[str, Any]:
        return {"comparison": self._before_after.compare(run, world)}


def _work(examples: Sequence[Example], part: Part, micro_tokens: int) -> Work:
    batches, tokens = divide([[example] for example in examples], part, micro_tokens)
    return Work(batches, tokens, sum(float(example.weights[1:].sum()) for example in examples))
