"""`papagan train` as a function: which stages are due, whether they can run, and running them."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from papagan.errors import PapaganError
from papagan_training.recipes.model_stages import Card, Evaluate, Export, Gguf, Samples
from papagan_training.recipes.report import Report
from papagan_training.recipes.settings import Recipe
from papagan_training.recipes.stage import Stage
from papagan_training.recipes.text_stages import Clean, Pack, Tokenizer
from papagan_training.recipes.training_stages import Pretrain, Sft
from papagan_training.recipes.workspace import Record, Workspace
from papagan_training.train.launch import launched

if TYPE_CHECKING:
    from papagan_training.recipes.budget import Budget

logger = logging.getLogger(__name__)

STAGES = (Clean, Tokenizer, Pack, Pretrain, Sft, Evaluate, Samples, Export, Gguf, Card, Report)


@dataclass(frozen=True)
class Outlook:
    due: dict[str, str | None]  # by stage: why it will run, or None if it is up to date
    budget: "Budget | None"  # None if no heavy stage is due


def look_ahead(recipe: Recipe, out: Path, until: str | None = None) -> Outlook:
    """Check the inputs of every stage that may run, and write nothing."""
    return _look_ahead(_stages(recipe, Workspace(out), until))


def run_recipe(recipe: Recipe, out: Path, until: str | None = None) -> dict[str, Any]:
    """Run the stages that are due, up to `until`. Returns what each did, and the places of the results."""
    if launched()[1] > 1:
        raise PapaganError("`papagan train` starts its processes itself. Run it once, with --processes N.")
    space = Workspace(out)
    stages = _stages(recipe, space, until)
    budget = _look_ahead(stages).budget
    if budget and budget.shortages:
        raise PapaganError(" ".join(budget.shortages) + " Nothing was started.")
    with space.held():
        if until is None:
            _clear_unwanted(recipe, space)
        ran = {stage.name: _bring_up_to_date(stage, f"[{n}/{len(stages)}]") for n, stage in enumerate(stages, 1)}
        space.save()
    records = space.state.stages
    return {
        "recipe": recipe.name,
        "stages": {
            stage.name: {
                "ran": ran[stage.name],
                "path": str(out / stage.place),
                "seconds": records[stage.name].seconds,
                "result": records[stage.name].result,
            }
            for stage in stages
        },
    }


def _every_stage(recipe: Recipe, space: Workspace) -> list[Stage]:
    return [kind(recipe, space) for kind in STAGES]


def _stages(recipe: Recipe, space: Workspace, until: str | None) -> list[Stage]:
    stages = [stage for stage in _every_stage(recipe, space) if stage.wanted]
    names = [stage.name for stage in stages]
    if until is not None and until not in names:
        raise PapaganError(f"--until is one of this run's stages ({', '.join(names)}), not {until!r}.")
    return stages[: names.index(until) + 1] if until else stages


def _look_ahead(stages: list[Stage]) -> Outlook:
    due: dict[str, str | None] = {}
    for stage in stages:
        earlier = [name for name in stage.follows if due[name]]
        if earlier:
            stage.settings()  # finds its inputs
            known = stage.name in stage.space.state.stages
            due[stage.name] = f"if {earlier[-1]} gives something new" if known else "new"
        else:
            due[stage.name] = _why_due(stage, stage.needs())
    pending = {name for name, reason in due.items() if reason}
    for stage in stages:
        if stage.name in pending:
            stage.check()
    if not pending - {"eval", "samples", "card", "report"}:
        return Outlook(due, None)
    from papagan_training.recipes.budget import estimate

    first = stages[0]
    return Outlook(due, estimate(first.recipe, first.inputs(first.recipe.text), pending, first.space.path))


def _why_due(stage: Stage, needs: dict[str, Any]) -> str | None:
    record = stage.space.state.stages.get(stage.name)
    if record is None:
        return "new"
    changed = [key for key in needs | record.needs if needs.get(key) != record.needs.get(key)]
    if changed:
        return f"{', '.join(changed[:3])}{' and more' * (len(changed) > 3)} changed"
    if not record.finished:
        return "unfinished"
    return None if stage.space.is_intact(record, changed=stage.editable) else "its files are missing or changed"


def _bring_up_to_date(stage: Stage, number: str) -> bool:
    space, needs = stage.space, stage.needs()
    earlier = space.find_superseded(stage.name, needs)
    if earlier and stage.precious and _why_due(stage, needs):
        space.bring_back(earlier, stage.name, stage.path)
    reason = _why_due(stage, needs)
    if reason is None:
        logger.info("%s %s is up to date.", number, stage.name)
        return False
    logger.info("%s %s%s", number, stage.name, "" if reason == "new" else f": {reason}")
    record = space.state.stages.get(stage.name)
    resumes = stage.goes_on(record, needs)
    if not resumes:
        _remove(stage)
    spent = record.seconds if record and resumes and not record.finished else 0.0
    record = space.state.stages[stage.name] = Record(needs=needs, seconds=spent)
    space.save()
    started = time.monotonic()
    try:
        record.result = stage.run()
        record.files, record.gives, record.finished = stage.files(stage.products), stage.gives(), True
    finally:
        record.seconds = round(spent + time.monotonic() - started, 1)
        space.save()
    return True


def _remove(stage: Stage) -> None:
    (stage.space.set_aside if stage.precious else stage.space.discard)(stage.name, stage.path)


def _clear_unwanted(recipe: Recipe, space: Workspace) -> None:
    """An old GGUF or old scores must not lie beside a model that they are not from."""
    for stage in _every_stage(recipe, space):
        if stage.name in space.state.stages and not stage.wanted:
            _remove(stage)
