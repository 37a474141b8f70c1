"""Scores with their standard errors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_RESAMPLES = 1000


@dataclass(frozen=True)
class Metric:
    value: float
    stderr: float | None  # None where one item gives no spread
    items: int


@dataclass
class Outcome:
    """One model on one task."""

    metrics: dict[str, Metric]
    items: list[dict[str, Any]]
    groups: dict[str, Metric] = field(default_factory=dict)  # the first metric, by subject or phenomenon
    counts: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what a reader of the figures has to know
    item_scores: list[float] = field(default_factory=list)  # for paired tests
    wrong: list[dict[str, str]] = field(default_factory=list)  # the rows of a user's own test that the model got wrong


def wrong_row(place: str, question: str, expected: str, given: str) -> dict[str, str]:
    return {"place": place, "question": question, "expected": expected, "given": given}


def item_notes(cut: int, context: int, unusable: int) -> list[str]:
    notes = {
        f"Items that lost their start to the context of {context:,} tokens: {cut:,}.": cut,
        f"Unusable rows of the test data, passed over: {unusable:,}.": unusable,
    }
    return [note for note, count in notes.items() if count]


def mean(values: Sequence[float]) -> Metric:
    return ratio(values, [1.0] * len(values))


def ratio(tops: Sequence[float], bottoms: Sequence[float]) -> Metric:
    """One sum over another. Each pair is one independent draw, such as a document, whose tokens are not."""
    top, bottom, count = np.array(tops, float), np.array(bottoms, float), len(tops)
    value = top.sum() / bottom.sum()
    stderr = float((top - value * bottom).std(ddof=1) / np.sqrt(count) / bottom.mean()) if count > 1 else None
    return Metric(float(value), stderr, count)


def by_group(groups: Sequence[str], values: Sequence[float]) -> dict[str, Metric]:
    members: dict[str, list[float]] = {}
    for group, value in zip(groups, values, strict=True):
        members.setdefault(group, []).append(value)
    return {group: mean(members[group]) for group in sorted(members) if group}


def macro_f1(answers: Sequence[int], chosen: Sequence[int]) -> Metric:
    """The mean F1 of the labels that occur on either side. Its error comes from a seeded bootstrap."""
    labels, count = max(*answers, *chosen) + 1, len(answers)
    confusion = np.bincount(np.array(answers) * labels + np.array(chosen), minlength=labels**2)
    resampled = np.random.default_rng(0).multinomial(count, confusion / count, _RESAMPLES)
    tables = np.vstack([confusion, resampled]).reshape(-1, labels, labels)
    seen = tables.sum(1) + tables.sum(2)
    scores = (2 * tables.diagonal(axis1=1, axis2=2) / seen.clip(1)).sum(1) / (seen > 0).sum(1)
    return Metric(float(scores[0]), float(scores[1:].std(ddof=1)) if count > 1 else None, count)
