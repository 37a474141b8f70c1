"""What a run shows as it goes: a progress line, `metrics.jsonl`, `curves.png` and TensorBoard."""

import json
import logging
import os
import shlex
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from papagan.errors import PapaganError
from papagan.files import write_aside
from papagan_training.common.display import print_table
from papagan_training.train.job import Result
from papagan_training.train.plan import Plan

logger = logging.getLogger(__name__)

METRICS = "metrics.jsonl"
# How the validation figures read.
_FIGURES = {
    "validation_loss": "validation loss {:.4f}",
    "perplexity": "perplexity {:.1f}",
    "bits_per_character": "{:.3f} bits a character",
    "answer_loss": "loss on the answers {:.4f}",
    "learnt": "{:.0%} of the rows learnt",
    "pair_loss": "loss on the pairs {:.4f}",
    "preferred": "{:.0%} of the chosen answers preferred",
}
_LOG_SECONDS = 15  # between lines, where there is no terminal
_PLOT_SECONDS = 120


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def describe_plan(plan: Plan) -> str:
    trained = "" if plan.trainable == plan.parameters else f", {plan.trainable:,} trained"
    ways = [plan.precision, *["compiled"] * plan.compile, *["activation checkpointing"] * plan.activation_checkpointing]
    lines = {
        "Parameters": f"{plan.parameters:,}{trained}",
        "Steps": f"{plan.steps:,} ({plan.tokens:,} tokens), peak learning rate {plan.lr:.2g}",
        "Device": f"{f'{plan.processes} processes on ' * (plan.processes > 1)}{plan.device}, {', '.join(ways)}",
        "Memory": f"about {plan.memory / 1e9:.1f} GB of {plan.free_memory / 1e9:.1f} GB free, "
        f"with micro-batches of {plan.micro_batch_tokens:,} tokens",
        "Time": f"about {clock(plan.seconds)}",
    }
    return "\n".join(f"{name:<11} {text}" for name, text in lines.items())


def _describe_figures(row: dict[str, Any]) -> str:
    return ", ".join(wording.format(row[key]) for key, wording in _FIGURES.items() if row.get(key) is not None)


def print_comparison(comparison: dict[str, Any]) -> None:
    """How many answers were right, then the wrong rows and a few examples."""
    names = {"rows": "Rows answered word for word", "general": "General questions answered rightly"}
    counts = [
        [names[kind], *(f"{each[when]} of {each['asked']}" for when in ("before", "after"))]
        for kind, each in comparison.items()
    ]
    print_table(["", "Before", "After"], counts)
    wrong_first = sorted(comparison["rows"]["answers"], key=lambda answer: answer["right"])
    shown = [*wrong_first[:4], *comparison["general"]["answers"][:2]]
    print()
    cells = [[shorten(answer[key], 48, placeholder="…") for key in ("question", "before", "after")] for answer in shown]
    print_table(["Question", "Before", "After"], cells, names=3)
    print()


def describe_result(result: Result) -> str:
    lines = [f"Trained for {result.steps:,} steps ({result.tokens:,} tokens) in {clock(result.seconds)}."]
    if result.validation_loss is not None:
        lines.append(f"The model is from step {result.best_step:,}: {_describe_figures(asdict(result))}.")
    if result.adapter:
        lines.append(f"The adapter for peft is {result.adapter}.")
    return "\n".join([*lines, f"The model is ready: papagan serve {shlex.quote(result.model)}"])


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """A row for each step, with the validation figures where they were taken. A kill may have cut the last."""
    rows = []
    with suppress(FileNotFoundError), (run / METRICS).open("rb") as file:
        for line in file:
            with suppress(ValueError):
                rows.append(json.loads(line))
    return rows


def draw_curve(axes: Axes, rows: list[dict[str, Any]], key: str = "loss") -> None:
    """A measure by step, and beside the loss that of validation."""
    steps = [(row["step"], row[key]) for row in rows if key in row]
    # Means of neighbouring steps, so that a long run's curve is a line and not a band.
    groups = np.array_split(np.array(steps), min(len(steps), 400))
    axes.plot(*np.array([group.mean(0) for group in groups]).T, label="training", linewidth=1)
    held_out = [(row["step"], row["validation_loss"]) for row in rows if "validation_loss" in row]
    if held_out and key == "loss":
        axes.plot(*zip(*held_out, strict=True), "o-", label="validation", markersize=4)
    axes.set(xlabel="step")
    axes.grid(alpha=0.3)


def plot_curves(run: Path) -> None:
    rows = read_metrics(run)
    if not any("loss" in row for row in rows):
        return
    figure = Figure(figsize=(9, 7), layout="constrained")
    panels = figure.subplot_mosaic([["loss"] * 3, ["lr", "gradient_norm", "tokens_per_second"]], height_ratios=[2, 1])
    titles = {"loss": "Loss", "lr": "Learning rate", "gradient_norm": "Gradient norm"}
    for key, axes in panels.items():
        draw_curve(axes, rows, key)
        axes.set(title=titles.get(key, "Tokens a second"), ylim=(None if key == "loss" else 0, None))
    panels["loss"].legend()
    with write_aside(run / "curves.png") as draft:
        figure.savefig(draft, dpi=100)


class Report:
    """Takes each step's row. Only the first process has one."""

    def __init__(self, run: Path, plan: Plan, start: int, tensorboard: bool, stack: ExitStack) -> None:
        self._run, self._plan = run, plan
        # Steps past the checkpoint are taken again.
        kept = [row for row in read_metrics(run) if start and row["step"] <= start]
        with write_aside(run / METRICS) as draft:
            draft.write_text("".join(json.dumps(row) + "\n" for row in kept), encoding="utf-8")
        self._file = stack.enter_context((run / METRICS).open("ab", buffering=0))
        self._board = stack.enter_context(_tensorboard(run, start)) if tensorboard else None
        columns = (BarColumn(bar_width=12), TextColumn("{task.description}"))
        self._bar = Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty(), transient=True)
        if not self._bar.disable:
            stack.enter_context(self._bar)
        self._task = self._bar.add_task("starting", total=plan.steps, completed=start)
        self._recent: deque[dict[str, Any]] = deque(maxlen=20)
        self._logged, self._plotted = -np.inf, time.monotonic()

    def add(self, row: dict[str, Any]) -> None:
        self._file.write(json.dumps(row).encode() + b"\n")
        if self._board:
            for key in row.keys() - {"step"}:
                self._board.add_scalar(key, row[key], row["step"])
        if "loss" in row:
            self._show(row)
        if row.keys() & _FIGURES:
            self._say(f"step {row['step']:,}: {_describe_figures(row)}")
        if time.monotonic() - self._plotted > _PLOT_SECONDS:
            plot_curves(self._run)
            # Reading a very long run's metrics takes seconds, so it is drawn less often.
            self._plotted = time.monotonic() + row["step"] / 100

    def _show(self, row: dict[str, Any]) -> None:
        self._recent.append(row)
        loss = np.mean([each["loss"] for each in self._recent])
        speed, mfu = (np.median([each[key] for each in self._recent]) for key in ("tokens_per_second", "mfu"))
        left = self._plan.tokens * (1 - row["step"] / self._plan.steps) / speed
        line = (
            f"step {row['step']:,}/{self._plan.steps:,}  loss {loss:.3f}  {speed:,.0f} tokens/s  "
            f"MFU {mfu:.0%}  {clock(left)} left"
        )
        self._bar.update(self._task, completed=row["step"], description=line)
        if self._bar.disable and time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            logger.info("%s", line)

    def _say(self, line: str) -> None:
        if self._bar.disable:
            logger.info("%s", line)
        else:
            self._bar.console.print(line, highlight=False)

    def sync(self) -> None:
        """Before a checkpoint, so that it is never ahead of the metrics."""
        os.fsync(self._file.fileno())


@contextmanager
def _tensorboard(run: Path, start: int) -> Iterator[Any]:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise PapaganError("--tensorboard needs the tensorboard package. Run: pip install tensorboard") from None
    with SummaryWriter(run / "tensorboard", purge_step=start + 1 if start else None) as writer:
        yield writer
