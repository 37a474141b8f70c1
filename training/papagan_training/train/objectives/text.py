"""Pretraining: the next token of plain text."""

import numpy as np
import torch

from papagan.errors import PapaganError
from papagan_training.shards.windows import TrainingWindows, ValidationWindows
from papagan_training.train.loss import IGNORED
from papagan_training.train.objectives import Batch, Objective, Part, Work, loss_figures


class TextObjective(Objective):
    """Windows of token shards. Up to step `short_until`, each is cut into pieces of `short_context`."""

    def __init__(
        self,
        windows: TrainingWindows,
        held_out: ValidationWindows,
        context: int,
        batch_tokens: int,
        short_context: int = 0,
        short_until: int = 0,
    ) -> None:
        self._windows, self._held_out, self._count = windows, held_out, batch_tokens // context
        self._short_context, self._short_until = short_context, short_until
        self.longest = context
        self.typical = context
        self.step_tokens = batch_tokens
        self.validates = held_out.characters > 0

    def micro_tokens(self, processes: int, limit: int) -> tuple[int, int]:
        if self._count % processes:
            raise PapaganError(
                f"A step's {self._count} sequences cannot be divided among {processes} processes. "
                f"Make batch_tokens a multiple of {processes * self.longest:,}."
            )
        tokens = self._micro(self._count // processes, limit) * self.longest
        return tokens, tokens

    def step(self, number: int, part: Part, micro_tokens: int) -> Work:
        numbers = range((number - 1) * self._count + part.rank, number * self._count, part.of)
        batches = self._batches([self._windows[n] for n in numbers], micro_tokens)
        if number <= self._short_until:
            shape = (-1, self._short_context)
            batches = [Batch(batch.tokens.reshape(shape), batch.targets.reshape(shape)) for batch in batches]
        return Work(batches, self._count * self.longest, self._count * self.longest)

    def validation(self, part: Part, micro_tokens: int) -> Work:
        count = len(self._held_out)
        windows = [self._held_out[n] for n in range(part.rank, count, part.of)]
        # Whole micro-batches only: another shape would be compiled anew.
        size = self._micro(self._count // part.of, micro_tokens)
        windows += [np.zeros(1, np.int64)] * (-(-count // (part.of * size)) * size - len(windows))
        targets = (count - 1) * self.longest + len(self._held_out[count - 1]) - 1
        return Work(self._batches(windows, size * self.longest), targets, targets)

    def figures(self, sums: list[float], work: Work) -> dict[str, float]:
        return loss_figures(sums[0], work.weight, self._held_out.characters)

    def _micro(self, windows: int, micro_tokens: int) -> int:
        """The most windows that fit and that divide the batch evenly."""
        return max(n for n in range(1, min(windows, max(1, micro_tokens // self.longest)) + 1) if windows % n == 0)

    def _batches(self, windows: list[np.ndarray], micro_tokens: int) -> list[Batch]:
        ids = torch.full((len(windows), self.longest + 1), IGNORED)
        for row, window in zip(ids, windows, strict=True):
            row[: len(window)] = torch.from_numpy(window)
        parts = ids.split(self._micro(len(windows), micro_tokens))
        return [Batch(rows[:, :-1].clamp(min=0), rows[:, 1:].contiguous()) for rows in parts]
