"""LoRA adapters beside one copy of the base, any mix of them in a step.

The adapters of one matrix stand side by side as a single low-rank pair, and each token keeps only its own adapter's
ranks between the two products. So a step launches the same work whichever adapters it holds, and fits in a graph.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from papagan.errors import PapaganError

# A weight's name -> (A [rank, inputs], B [outputs, rank]); the adapted weight is weight + B @ A.
Adapter = Mapping[str, tuple[NDArray[np.float32], NDArray[np.float32]]]


@dataclass
class LowRank:
    down: Tensor  # [ranks, inputs]
    up: Tensor  # [outputs, ranks]
    owners: Tensor  # [ranks]: the adapter that each belongs to, from 1
    ranks: tuple[int, ...]  # how many each adapter has

    def multiply(self, x: Tensor, adapters: "AdapterRows") -> Tensor:
        """What the adapters add to the product of `x`."""
        low = F.linear(x.to(self.down.dtype), self.down)
        return F.linear(low.masked_fill_(adapters.foreign_ranks(self), 0), self.up)

    def look_up(self, tokens: Tensor, adapters: "AdapterRows") -> Tensor:
        """What the adapters add to these rows of an embedding."""
        return self.up.index_select(0, tokens).masked_fill_(adapters.foreign_ranks(self), 0) @ self.down


class AdapterRows:
    """The adapter of each token of a step; 0 is the base model."""

    def __init__(self, numbers: Tensor) -> None:
        self._numbers = numbers
        self._masks: dict[tuple[int, ...], Tensor] = {}  # most matrices have the same ranks

    def foreign_ranks(self, matrix: LowRank) -> Tensor:
        """[tokens, ranks]: true where a rank belongs to another adapter than the token's."""
        if matrix.ranks not in self._masks:
            self._masks[matrix.ranks] = self._numbers[:, None] != matrix.owners
        return self._masks[matrix.ranks]


def join_adapters(
    adapters: Sequence[Adapter], outputs: Mapping[str, int], dtype: torch.dtype, device: torch.device
) -> LowRank | None:
    """For the matrix that stacks the weights named in `outputs`, each with that many rows. None if none is adapted."""
    downs, ups, ranks = [], [], [0] * len(adapters)
    total = sum(outputs.values())
    for number, adapter in enumerate(adapters):
        first = 0
        for name, count in outputs.items():
            if name in adapter:
                down, up = (torch.tensor(part) for part in adapter[name])
                downs.append(down)
                ups.append(F.pad(up, (0, 0, first, total - first - count)))
                ranks[number] += len(down)
            first += count
    if not downs:
        return None
    padding = -sum(ranks) % 8  # tensor cores take multiples of 8
    down = F.pad(torch.cat(downs), (0, 0, 0, padding)).to(device, dtype)
    up = F.pad(torch.cat(ups, dim=1), (0, padding)).to(device, dtype)
    if not (down.isfinite().all() and up.isfinite().all()):  # or it would spoil the other adapters' tokens too
        raise PapaganError(f"An adapter's weights for {' and '.join(outputs)} are not finite numbers in {dtype}.")
    owners = np.repeat([*range(1, len(adapters) + 1), -1], [*ranks, padding])
    return LowRank(down, up, torch.tensor(owners, device=device), tuple(ranks))
