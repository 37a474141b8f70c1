"""Results side by side, in the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from papagan_training.common.display import print_table

PUBLISHED = "Polyglot-Ko 1.3B (published)"


@dataclass
class Line:
    """One measure, for every model."""

    task: str
    shots: int | None
    measure: str
    published: float | None = None
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)


def lines(results: Sequence[dict[str, Any]], *, details: bool) -> list[Line]:
    found: dict[tuple[str, int | None, str], Line] = {}
    for result in results:
        (first, score), *others = result["metrics"].items()
        groups = result["groups"] if details or result["task"] == "card" else {}
        for measure, metric in [(first, score), *((f"  {name}", each) for name, each in groups.items()), *others]:
            key = result["task"], result["shots"], measure
            line = found.setdefault(key, Line(*key, result["published"] if measure == first else None))
            line.scores[result["model"]] = metric
    return list(found.values())


def print_results(results: Sequence[dict[str, Any]], *, details: bool = False) -> None:
    models = list(dict.fromkeys(result["model"] for result in results))
    published = any(result["published"] is not None for result in results)
    rows = [
        [
            line.task,
            line.measure,
            "" if line.shots is None else str(line.shots),
            f"{max(score['items'] for score in line.scores.values()):,}",
            *(_cell(line.scores.get(model)) for model in models),
            *["" if line.published is None else f"{line.published:.4f}"] * published,
        ]
        for line in lines(results, details=details)
    ]
    print_table(["Task", "Measure", "Shots", "Items", *models, *[PUBLISHED] * published], rows, names=2)
    print("\n± is one standard error.")
    notes: dict[tuple[str, str], list[str]] = {}
    for result in results:
        task = result["task"] + (f", {result['shots']} shots" if result["shots"] else "")
        for note in result["notes"]:
            notes.setdefault((task, note), []).append(result["model"])
    for (task, note), concerned in notes.items():
        print(f"{task}{'' if concerned == models else ' (' + ', '.join(concerned) + ')'}: {note}")


def _cell(score: dict[str, Any] | None) -> str:
    if score is None:
        return ""
    digits = 4 if score["value"] < 10 else 1
    return f"{score['value']:,.{digits}f}" + ("" if score["stderr"] is None else f" ± {score['stderr']:,.{digits}f}")
