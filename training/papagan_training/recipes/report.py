"""The one page that tells how a recipe's run went."""

import base64
import io
from collections.abc import Sequence
from datetime import timedelta
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import yaml

from papagan.files import write_aside
from papagan_training.common.digests import digest
from papagan_training.evaluate.table import lines
from papagan_training.recipes.stage import Stage


class Report(Stage):
    name, place = "report", "report.html"

    @property
    def follows(self) -> Sequence[str]:
        own = self.recipe
        optional = {"sft": own.chat, "eval": own.eval, "samples": own.samples, "gguf": own.export.gguf}
        from_text = ["clean", "pack", "pretrain"] if own.pretrains else []
        return [*from_text, "export", *(name for name, wanted in optional.items() if wanted)]

    def settings(self) -> dict[str, Any]:
        return {"the recipe": digest(self.recipe.as_file())}

    def run(self) -> dict[str, Any]:
        records = {name: record for name, record in self.space.state.stages.items() if name != self.name}
        results = {name: record.result for name, record in records.items()}
        published = {"pretrain": self.recipe.published_loss, "sft": {}}
        scores = results.get("eval", {}).get("results", [])
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        environment.filters["n"] = "{:,}".format
        environment.filters["clock"] = lambda seconds: str(timedelta(seconds=round(seconds)))
        environment.filters["figure"] = lambda value: "" if value is None else f"{value:,.{3 if value < 10 else 1}f}"
        page = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8")).render(
            recipe=self.recipe,
            results=results,
            seconds={name: record.seconds for name, record in records.items()},
            weights=self.recipe.pack.weights | self.recipe.pretrain.weights,
            curves={name: curve(self.space.path / name, published[name]) for name in published if name in results},
            scored=list(dict.fromkeys(result["model"] for result in scores)),
            scores=lines(scores, details=True),
            notes=list(dict.fromkeys(note for result in scores for note in result["notes"])),
            settings=yaml.safe_dump(self.recipe.as_file(), allow_unicode=True, sort_keys=False),
        )
        with write_aside(self.path) as draft:
            draft.write_text(page, encoding="utf-8", errors="replace")
        return {}


def curve(run: Path, published: dict[int, float]) -> str:
    """A run's loss as an image that the page holds in itself."""
    from matplotlib.figure import Figure

    from papagan_training.train.report import draw_curve, read_metrics

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.add_subplot(ylabel="loss")
    rows = read_metrics(run)
    if any("loss" in row for row in rows):
        draw_curve(axes, rows)
    if published:
        axes.plot(list(published), list(published.values()), "kD", label="published")
    if axes.lines:
        axes.legend()
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
