"""What the objectives on rows of conversations share: the order of the rows, and their batches."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from papagan_training.train.examples import Example, Lesson, shuffled
from papagan_training.train.objectives import Batch, Guides, Objective, Part
from papagan_training.train.packing import pack

Unit = Sequence[Example]  # examples that must be in one micro-batch
_NOTHING = Example(np.zeros(2, np.int32), np.zeros(2, np.float32))


class RowsObjective(Objective):
    """`batch_size` rows a step, shuffled anew each epoch."""

    validates = True

    def __init__(self, lessons: list[Lesson], batch_size: int, seed: int) -> None:
        self.lessons, self.batch_size, self.seed = lessons, batch_size, seed
        self.epoch_steps = math.ceil(len(lessons) / batch_size)

    def _set_sizes(self, epoch: Sequence[Unit], others: Sequence[Unit] = ()) -> None:
        """From the units of a typical epoch, and any that only validation reads."""
        examples = [example for unit in epoch for example in unit]
        sizes = np.array([example.size for example in examples])
        self.longest = max(map(_size, [*epoch, *others]))
        self.typical = float(np.average(sizes, weights=sizes))
        self.step_tokens = float(sizes.sum() / self.epoch_steps)
        self.target_share = float(sum(np.count_nonzero(example.weights) for example in examples) / sizes.sum())
        self._step_units = self.batch_size * math.ceil(len(epoch) / len(self.lessons))

    def micro_tokens(self, processes: int, limit: int) -> tuple[int, int]:
        limit = min(limit, self._step_units * self.longest)
        return limit, max(limit, self.longest)

    def rows_of_step(self, number: int) -> list[int]:
        epoch, place = divmod(number - 1, self.epoch_steps)
        start = place * self.batch_size
        return shuffled(len(self.lessons), self.seed, epoch)[start : start + self.batch_size].tolist()

    def sample(self, count: int) -> list[int]:
        """The same few rows at every call."""
        return sorted(shuffled(len(self.lessons), self.seed, 0)[:count].tolist())


def _size(unit: Unit) -> int:
    return sum(example.size for example in unit)


def divide(units: Sequence[Unit], part: Part, micro_tokens: int) -> tuple[list[Batch], int]:
    """This process's batches, and the tokens of all. A process with too few batches gets some without targets."""
    by_size = sorted(units, key=_size, reverse=True)
    shares = [_group(by_size[rank :: part.of], micro_tokens) for rank in range(part.of)]
    missing = max(map(len, shares)) - len(shares[part.rank])
    groups = shares[part.rank] + [[_NOTHING] * len(units[0])] * missing
    return [batch_of(group) for group in groups], sum(map(_size, units))


def _group(units: Sequence[Unit], limit: int) -> list[list[Example]]:
    groups: list[list[Example]] = []
    room = 0
    for unit in units:
        if _size(unit) > room:
            groups.append([])
            room = limit
        groups[-1] += unit
        room -= _size(unit)
    return groups


def batch_of(examples: Sequence[Example]) -> Batch:
    tokens, packing = pack([example.ids[:-1] for example in examples])
    targets, places, weights, guided = [], [], [], []
    for example, path in zip(examples, packing.paths, strict=True):
        learnt = np.flatnonzero(example.weights[1:])
        if example.guide:
            guided.append((path[learnt], *map(torch.from_numpy, (*example.guide, example.weights[learnt + 1]))))
            learnt = learnt[:0]
        places.append(path[learnt])
        targets.append(torch.from_numpy(example.ids[learnt + 1]).long())
        weights.append(torch.from_numpy(example.weights[learnt + 1]))
    guides = Guides._make(map(torch.cat, zip(*guided, strict=True))) if guided else None
    counts = tuple(map(len, places))
    return Batch(tokens, torch.cat(targets), packing, torch.cat(places), torch.cat(weights), counts, guides)
