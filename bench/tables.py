"""Alternating runs, and the Markdown that the benchmarks print."""

import statistics
from collections.abc import Callable, Iterable, Sequence

COMPARISON = ("Case", "Papağan", "Peer", "Its speed", "Ratio")


def alternate(sides: Sequence[Callable[[], object]], runs: int) -> list[list]:
    """Each side's results. Taking turns spreads a machine's slow spells over all sides."""
    return [list(side) for side in zip(*([side() for side in sides] for _ in range(runs)), strict=True)]


def spread(values: Sequence[float], digits: int = 1) -> str:
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def comparison(
    case: str, ours: Sequence[float], peer: str, theirs: Sequence[float], digits: int = 1
) -> tuple[str, ...]:
    ratio = statistics.median(ours) / statistics.median(theirs)
    return case, spread(ours, digits), peer, spread(theirs, digits), f"{ratio:.2f}×"


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])
