"""Results side by side, in the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from papagan_training.common.display import print_table

PUBLISHED = "Polyglot-Ko 1.3B (published)"
_WRONG_SHOWN = 20
_CELL_WIDTH = 48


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


def print_report(report: dict[str, Any], *, details: bool = False) -> None:
    for result in report["results"]:
        _print_wrong(result, None if details else _WRONG_SHOWN)
    _print_scores(report["results"], details)
    for each in report["comparisons"]:
        verdict = "unlikely to be chance" if each["p_value"] < 0.05 else "could be chance"
        print(
            f"{_task_title(each)}: {each['model']} against {each['against']}, {each['measure']} "
            f"{each['difference']:+.4f} ± {each['stderr']:.4f}. Higher on {each['items_higher']:,} items and lower on "
            f"{each['items_lower']:,}; {each['test']} test, p = {each['p_value']:.2g}: {verdict}."
        )


def _task_title(result: dict[str, Any]) -> str:
    return str(result["task"]) + (f", {result['shots']} shots" if result["shots"] else "")


def _print_wrong(result: dict[str, Any], most: int | None) -> None:
    wrong = result["wrong"]
    if wrong:
        print(f"{result['task']}: {result['model']} got {len(wrong):,} wrong.")
        print_table(
            ["Row", "Question", "Expected", "Given"], [list(map(_short, row.values())) for row in wrong[:most]], 4
        )
        print("--details lists them all.\n" if most and len(wrong) > most else "")


def _short(text: str) -> str:
    """One line, with nothing in it that a terminal would obey."""
    text = "".join(filter(str.isprintable, " ".join(text.split())))
    return text if len(text) <= _CELL_WIDTH else text[: _CELL_WIDTH - 1] + "…"


def _print_scores(results: Sequence[dict[str, Any]], details: bool) -> None:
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
        for note in result["notes"]:
            notes.setdefault((_task_title(result), note), []).append(result["model"])
    for (task, note), concerned in notes.items():
        print(f"{task}{'' if concerned == models else ' (' + ', '.join(concerned) + ')'}: {note}")


def _cell(score: dict[str, Any] | None) -> str:
    if score is None:
        return ""
    digits = 4 if score["value"] < 10 else 1
    return f"{score['value']:,.{digits}f}" + ("" if score["stderr"] is None else f" ± {score['stderr']:,.{digits}f}")
