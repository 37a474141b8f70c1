"""Results side by side, as a picture: a panel for each task, and for each of the card's measures."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from papagan.files import write_aside
from papagan_training.evaluate.table import PUBLISHED, Line, lines

_LOWER_IS_BETTER = ("repetition", "perplexity", "bits_per_character")
_PUBLISHED_STYLE: dict[str, Any] = {"color": "0.3", "linestyle": ":", "label": PUBLISHED}


def draw(results: Sequence[dict[str, Any]], path: Path) -> None:
    """Checkpoints make curves over steps, several shot counts curves over shots, and anything else bars."""
    models = {result["model"]: result for result in results}
    by_step = any(result["run"] for result in results)
    leading = {(result["task"], next(iter(result["metrics"]))) for result in results}
    panels: dict[tuple[str, str, int | None], list[Line]] = {}
    for line in lines(results, details=False):
        if (line.task, line.measure) in leading or (line.task == "card" and not line.measure.startswith(" ")):
            panels.setdefault((line.task, line.measure, line.shots if by_step else None), []).append(line)
    names = list(dict.fromkeys(result["run"] or model for model, result in models.items()))
    colours = {name: f"C{number % 10}" for number, name in enumerate(names)}

    columns = min(len(panels), 4 if len(panels) > 6 or len(panels) == 4 else 3)
    rows = math.ceil(len(panels) / columns)
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(max(6, 4 * columns), 3 * rows + 0.3 * len(names) + 0.5), layout="constrained")
        for number, ((task, measure, _), panel) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, number)
            shots = f", {panel[0].shots} shots" if len(panel) == 1 and panel[0].shots else ""
            axes.set_title(task + shots)
            axes.set_ylabel(measure.replace("_", " ") + " (lower is better)" * (measure in _LOWER_IS_BETTER))
            if by_step:
                _over_steps(axes, panel[0], models, colours)
            elif len(panel) > 1:
                _over_shots(axes, panel, colours)
            else:
                _bars(axes, panel[0], colours)
            if len(panel) == 1 and panel[0].published is not None:
                axes.axhline(panel[0].published, **_PUBLISHED_STYLE)
        keys = {
            label: key for axes in figure.axes for key, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        figure.legend(keys.values(), keys, loc="outside lower center", frameon=False)
        with write_aside(path) as draft:
            figure.savefig(draft, dpi=110)


def _curve(axes: Axes, points: Sequence[tuple[int, dict[str, Any]]], name: str, colour: str) -> None:
    values, errors = [score["value"] for _, score in points], [score["stderr"] or 0 for _, score in points]
    axes.errorbar([x for x, _ in points], values, errors, marker="o", capsize=3, color=colour, label=name)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def _over_steps(axes: Axes, line: Line, models: dict[str, dict[str, Any]], colours: dict[str, str]) -> None:
    for name, colour in colours.items():
        points = [(models[m]["step"], score) for m, score in line.scores.items() if models[m]["run"] == name]
        if points:
            _curve(axes, points, name, colour)
        elif name in line.scores:
            axes.axhline(line.scores[name]["value"], color=colour, linestyle="--", label=name)
    axes.set_xlabel("step")


def _over_shots(axes: Axes, panel: list[Line], colours: dict[str, str]) -> None:
    for name, colour in colours.items():
        _curve(axes, [(line.shots or 0, line.scores[name]) for line in panel], name, colour)
    published = [(line.shots, line.published) for line in panel if line.published is not None]
    if published:
        axes.plot(*zip(*published, strict=True), marker="x", **_PUBLISHED_STYLE)
    axes.set_xlabel("shots")


def _bars(axes: Axes, line: Line, colours: dict[str, str]) -> None:
    for place, (name, score) in enumerate(line.scores.items()):
        bar = axes.bar(place, score["value"], 0.7, yerr=score["stderr"], capsize=3, color=colours[name], label=name)
        axes.bar_label(bar, fmt="{:,.3f}" if score["value"] < 10 else "{:,.1f}")
    axes.set(xticks=[], xlim=(-1, len(line.scores)))
    axes.margins(y=0.12)
    axes.set_ylim(bottom=0)
