"""Sequences of different lengths in one row, without padding. Tokens with which several begin are computed once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from papagan.tokenizer import common_prefix


@dataclass(frozen=True)
class Packing:
    """The row is a tree of prefixes, laid out depth first. A token attends to the tokens on its way from the root."""

    paths: list[Tensor]  # for each sequence, where its tokens lie in the row
    shared: list[int]  # how many of them were in the row already

    @cached_property
    def positions(self) -> Tensor:
        return torch.cat([torch.arange(shared, len(path)) for path, shared in self.branches])

    @cached_property
    def branches(self) -> list[tuple[Tensor, int]]:
        """The paths that add tokens, in the row's order."""
        adding = [(path, shared) for path, shared in zip(self.paths, self.shared, strict=True) if shared < len(path)]
        return sorted(adding, key=lambda branch: int(branch[0][-1]))

    @cached_property
    def last_readers(self) -> Tensor:
        """For each token, the last one that attends to it. All between the two do so too."""
        last = torch.zeros_like(self.positions)
        for path, _ in self.branches:
            last[path] = path[-1]
        return last


def pack(sequences: Sequence[np.ndarray]) -> tuple[Tensor, Packing]:
    """The row of tokens, shaped [1, tokens], and how the sequences lie in it."""
    lists = [sequence.tolist() for sequence in sequences]
    paths, shared = [torch.arange(0)] * len(lists), [0] * len(lists)
    row: list[int] = []
    before = None
    for n in sorted(range(len(lists)), key=lists.__getitem__):  # sorted, a sequence shares most with the one before
        shared[n] = 0 if before is None else common_prefix(lists[before], lists[n])
        own = torch.arange(len(row), len(row) + len(lists[n]) - shared[n])
        paths[n] = torch.cat([paths[before or 0][: shared[n]], own])
        row += lists[n][shared[n] :]
        before = n
    return torch.tensor([row]), Packing(paths, shared)
