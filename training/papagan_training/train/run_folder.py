"""The folder of a run: whose it is, which checkpoints it keeps, and what it ends with."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError
from papagan.files import PARTIAL_SUFFIX, read_json, write_aside, write_json
from papagan.formats.adapter import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from papagan.formats.assets import write_assets
from papagan.formats.folder.writer import write_folder
from papagan_training.common.checkpoints import (
    CHECKPOINT_FILE,
    CHECKPOINTS,
    FORMAT,
    RUN_FILE,
    Checkpoint,
    best_checkpoint,
    check_format,
    checkpoint_source,
    is_run,
    list_checkpoints,
)
from papagan_training.common.folders import hold
from papagan_training.train.job import Job
from papagan_training.train.optim import decay_start, warmup_steps
from papagan_training.train.report import METRICS
from papagan_training.train.saving import write_state
from papagan_training.train.trainer import Trainer

RESULT = "result.json"
_MADE = (RUN_FILE, METRICS, RESULT, "before.json", "curves.png", "model", "adapter")


@contextmanager
def claim(run: Path, job: Job) -> Iterator[None]:
    """Make `run` this job's folder, or find that it is, and keep other commands out of it meanwhile."""
    if run.exists() and not run.is_dir():
        raise PapaganError(f"{run} is a file. --out names a folder for the run.")
    other = next(run.glob("[!.]*"), None)
    if other and not is_run(run):
        raise PapaganError(f"{run} is not a training run, and holds {other.name}. Name a new folder with --out.")
    with hold(run, job.kind):
        changed = differences(run, job) if is_run(run) else []
        if changed:
            raise PapaganError(f"{run} holds a different run ({'; '.join(changed[:3])}). Name a new folder with --out.")
        _tidy(run)
        record: dict[str, Any] = {"format": FORMAT, "kind": job.kind, "settings": job.settings.model_dump(mode="json")}
        record |= {"config": asdict(job.config), **job.described, "identity": _identity(job)}
        if not (run / RESULT).exists():
            write_json(run / RUN_FILE, record)
        yield


def _identity(job: Job) -> dict[str, Any]:
    """Everything that decides what is learnt. Devices, layout, and when to validate and save may change."""
    settings = job.settings
    sections = {
        "model": asdict(job.config),
        "optimizer": settings.optimizer.model_dump() | {"lr": job.lr},
        "schedule": settings.schedule.model_dump() | {"warmup": warmup_steps(settings.schedule, job.steps)},
        "lora": job.tuning.lora.model_dump() if job.tuning else {},
    }
    flat = {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}
    return json.loads(
        json.dumps({"command": job.kind, **job.identity, "steps": job.steps, "seed": settings.seed} | flat)
    )


def differences(run: Path, job: Job) -> list[str]:
    """Why the job is not the one that this run folder holds. Empty if it can go on there."""
    record = read_json(run / RUN_FILE)
    check_format(run, record)
    if "identity" not in record:
        raise PapaganError(f"{run / RUN_FILE} is not from a training run. Name a new folder with --out.")
    logged = (run / METRICS).exists() and (run / METRICS).stat().st_size > 0
    if not (logged or any(run.glob(f"{CHECKPOINTS}/*")) or (run / "model").exists()):
        return []  # a run that never took a step has nothing to lose
    then, now = record["identity"], _identity(job)
    changed = [key for key in then if then[key] != now.get(key)]
    schedule = job.settings.schedule
    if changed == ["steps"] and schedule.name == "wsd" and not (run / RESULT).exists():
        # Before its decay, a run has taken the same steps whatever its length.
        reached = max((checkpoint.step for checkpoint in list_checkpoints(run)), default=0)
        if 0 < reached < min(decay_start(schedule, steps) for steps in (then["steps"], job.steps)):
            return []
    return [f"{key} was {_short(then[key])}, not {_short(now.get(key))}" for key in changed]


def _short(value: object) -> str:
    return str(value)[:12] if isinstance(value, str) else str(value)


def _tidy(run: Path) -> None:
    """Remove what a killed run left half-written, and move damaged checkpoints out of their successors' way."""
    drafts = [path for name in _MADE for path in run.glob(f".{name}.*{PARTIAL_SUFFIX}")]
    for path in [*drafts, *run.glob(f"{CHECKPOINTS}/.step-*{PARTIAL_SUFFIX}")]:
        shutil.rmtree(path)
    sound = {checkpoint.path for checkpoint in list_checkpoints(run)}
    for path in set(run.glob(f"{CHECKPOINTS}/step-*")) - sound:
        names = (path.with_name(f"damaged-{n}-{path.name}") for n in range(1, 1000))
        path.rename(next(name for name in names if not name.exists()))


def save_checkpoint(run: Path, trainer: Trainer, state: dict[str, Any], validation_loss: float | None) -> None:
    """Every process calls this. Older checkpoints go only when the new one is whole."""
    job, world = trainer.job, trainer.world
    target = run / CHECKPOINTS / f"step-{state['step']:07}"
    draft = _aside(target)
    try:
        with world.together():
            draft.mkdir(parents=True, exist_ok=True)
        write_state(trainer, draft)
        with world.together():
            if world.first:
                files = {path.name: path.stat().st_size for path in sorted(draft.iterdir())}
                base = job.tuning.base if job.tuning else None
                record = {"format": FORMAT, "state": state, "validation_loss": validation_loss, "base": base}
                write_json(draft / CHECKPOINT_FILE, record | {"files": files})
                with write_aside(target) as synced:
                    draft.rename(synced)
                prune(run, job.settings.checkpoints.keep)
    finally:
        if world.first:
            shutil.rmtree(draft, ignore_errors=True)


def _aside(checkpoint: Path) -> Path:
    return checkpoint.with_name(f".{checkpoint.name}{PARTIAL_SUFFIX}")


def prune(run: Path, keep: int) -> None:
    best = best_checkpoint(run)
    for checkpoint in list_checkpoints(run)[:-keep]:
        if checkpoint.step != best.step:
            shutil.rmtree(checkpoint.path.rename(_aside(checkpoint.path)))


def export(run: Path, job: Job, best: Checkpoint) -> None:
    """Write what is missing of `adapter` and `model`."""
    if job.tuning and not (run / "adapter").exists():
        with write_aside(run / "adapter") as draft:
            draft.mkdir()
            for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
                shutil.copyfile(best.path / name, draft / name)
            write_assets(draft, job.assets)
    with suppress(OSError):
        (run / "model").rmdir()
    if not (run / "model").exists():
        with write_aside(run / "model") as draft:
            write_folder(draft, checkpoint_source(best.path, job.start))
