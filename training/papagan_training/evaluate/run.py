"""`papagan eval` as a function."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from papagan.files import write_json
from papagan_training.common.digests import digest
from papagan_training.common.display import progress
from papagan_training.common.readers import describe
from papagan_training.evaluate.benchmarks import BENCHMARKS
from papagan_training.evaluate.candidates import Candidate, find_candidates
from papagan_training.evaluate.comparison import compare
from papagan_training.evaluate.settings import EvalSettings
from papagan_training.evaluate.store import FORMAT, PLOT, REPORT, VERSION, Store
from papagan_training.evaluate.tasks import Task, build_tasks

logger = logging.getLogger(__name__)
# Raised whenever a measure or a stored result changes, so that earlier scores are not reused.
_SCORING = 2


def evaluate(settings: EvalSettings, out: Path | None = None) -> dict[str, Any]:
    """Score every model on every task and return the report. `out` gets it too, with a plot and each item's result."""
    store = Store(out) if out else None
    options = asdict(settings.options) | {"threads": None, "version": version("papagan"), "scoring": _SCORING}
    if settings.chat_template and Path(settings.chat_template).is_file():
        options["chat_template"] = describe(Path(settings.chat_template))
    tasks = build_tasks(settings, out)
    # A task's fields are all that its scores depend on.
    work = [(task, digest([repr(task), options])) for task in tasks]
    results = [result for each in find_candidates(settings.models) for result in _score(each, work, settings, store)]
    comparisons = list(compare(results))
    results = [{key: value for key, value in result.items() if key != "item_scores"} for result in results]
    report = {"format": FORMAT, "version": VERSION, "settings": settings.model_dump()}
    report |= {"results": results, "comparisons": comparisons}
    if out:
        from papagan_training.evaluate.plot import draw

        write_json(out / REPORT, report)
        draw(results, out / PLOT)
    return report


def _score(
    candidate: Candidate, work: list[tuple[Task, str]], settings: EvalSettings, store: Store | None
) -> Iterator[dict[str, Any]]:
    named = {
        "model": candidate.label,
        "run": None if candidate.step is None else candidate.name,
        "step": candidate.step,
    }
    identity = candidate.identity()
    with ExitStack() as stack:
        model = None
        for number, (task, task_hash) in enumerate(work, 1):
            job = digest([identity, task_hash])[:16]
            title = f"{candidate.label}: {task.name}" + (f", {task.shots} shots" if task.shots else "")
            result = store.find(job) if store else None
            if result:
                logger.info("%s: kept from an earlier run.", title)
                yield result | named
                continue
            model = model or stack.enter_context(candidate.open(settings.options))
            started = time.perf_counter()
            with progress() as bars:
                bar = bars.add_task(f"{title} ({number} of {len(work)})", total=1)
                outcome = task.run(model, partial(bars.advance, bar))
            seconds = time.perf_counter() - started
            name, first = next(iter(outcome.metrics.items()))
            logger.info("%s: %s %.4f, in %.1f s.", title, name, first.value, seconds)
            published = (BENCHMARKS[task.name].published or {}) if task.name in BENCHMARKS else {}
            result = named | {
                "task": task.name,
                "shots": task.shots,
                "metrics": {name: asdict(metric) for name, metric in outcome.metrics.items()},
                "groups": {name: asdict(metric) for name, metric in outcome.groups.items()},
                "published": published.get(task.shots or 0),
                "counts": outcome.counts,
                "notes": outcome.notes,
                "wrong": outcome.wrong,
                "item_scores": outcome.item_scores,
                "engine": {name: getattr(model.info, name) for name in ("backend", "device", "dtype", "context")},
                "seconds": round(seconds, 3),
            }
            yield store.keep(job, result, outcome.items) if store else result
