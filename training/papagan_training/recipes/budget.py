"""What a recipe will ask of this machine, worked out before any text is read."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from papagan.devices import pick_device
from papagan.errors import PapaganError
from papagan.formats.folder.config import read_config
from papagan.formats.gguf.writer import FLOAT_KINDS, check_quantisable, parse_kind
from papagan.model.config import PapaganConfig, parameter_count
from papagan_training.common.readers import Input
from papagan_training.corpus.plan import InputFile
from papagan_training.recipes.settings import Recipe
from papagan_training.train.cpu import prepare_processor
from papagan_training.train.job import Job, locate_trainable
from papagan_training.train.objectives.text import TextObjective
from papagan_training.train.plan import Plan, make_plan
from papagan_training.train.pretrain import new_config
from papagan_training.train.settings import Parallel
from papagan_training.train.tuning import Tuning
from papagan_training.train.world import World

_CHARACTERS_A_TOKEN = 4
# Bytes a character: the download and the blocks, which go when cleaning ends, and the compressed text that stays.
_CLEANING, _CLEANED = 1.3, 0.45
_SLACK = 1.25  # memory is an estimate, so only a clear miss is refused


@dataclass(frozen=True)
class Budget:
    disk: int  # bytes that the stages still to run will write
    free_disk: int
    pretraining: Plan | None  # None once that is done
    shortages: list[str]


class _Imagined(World):
    """The first of several processes, before any is started."""

    def least(self, value: int) -> int:
        return value


def estimate(recipe: Recipe, text: list[Input], pending: set[str], out: Path) -> Budget:
    """Raises for settings that cannot work anywhere, and lists what only this machine lacks."""
    characters = sum(InputFile(each, "").characters if isinstance(each, Path) else each.size or 0 for each in text)
    job = _stand_in(recipe, characters)
    kinds = [parse_kind(kind) for kind in recipe.export.gguf] if "gguf" in pending else []
    for kind in set(kinds) - set(FLOAT_KINDS):
        check_quantisable(job.config, kind)
    jobs = {"pretrain": job, "sft": _tuning(recipe, job)}
    plans = {name: _plan(each, recipe.processes) for name, each in jobs.items() if name in pending}
    shortages = []
    for name, plan in plans.items():
        needed = plan.memory * (plan.processes if plan.device == "cpu" else 1)
        if needed > _SLACK * plan.free_memory:
            shortages.append(
                f"{name} needs about {_gb(needed)} of memory on {plan.device}, and {_gb(plan.free_memory)} is free. "
                "Use a larger GPU, several with --processes, or a smaller model."
            )
    disk = _disk(recipe, pending, characters, job.config, plans, kinds, out)
    folder = next(path for path in (out, *out.parents) if path.exists())
    free = shutil.disk_usage(folder).free
    if disk > free:
        shortages.append(f"The run needs about {_gb(disk)} of disk in {folder}, and {_gb(free)} is free.")
    return Budget(disk, free, plans.get("pretrain"), shortages)


def _stand_in(recipe: Recipe, characters: int) -> Job:
    """The pretraining job as far as the settings alone tell. A plan reads its sizes, and never its text."""
    own = recipe.pretrain
    if own.init:
        config = read_config(locate_trainable(own.init))
        context = own.context or min(config.context, 2048)
    else:
        context = own.context or 1024
        config = new_config(own.model, recipe.tokenizer.vocab_size or 32_000, context)
    if own.batch_tokens % context:
        raise PapaganError(
            f"pretrain.batch_tokens ({own.batch_tokens:,}) must be a multiple of the context ({context:,})."
        )
    tokens = own.tokens or (own.epochs or 1) * characters / _CHARACTERS_A_TOKEN
    nothing: Any = SimpleNamespace(characters=0)
    data = TextObjective(nothing, nothing, context, own.batch_tokens)
    steps = own.steps or max(1, round(tokens / own.batch_tokens))
    return Job("pretrain", own, config, nothing, data, steps, own.optimizer.lr or 0, 1, {}, {}, parallel=own.parallel)


def _tuning(recipe: Recipe, base: Job) -> Job:
    """The worst case: a conversation of the greatest length in every process."""
    own = recipe.sft
    length = own.max_length or min(base.config.context, 4096)
    if length > base.config.context and recipe.chat:
        raise PapaganError(f"sft.max_length ({length:,}) is more than the model's context ({base.config.context:,}).")
    nothing: Any = SimpleNamespace(characters=0)
    data = TextObjective(nothing, nothing, length, length * recipe.processes)
    tuning = None if own.full else Tuning(own.lora.aimed(few_rows=True), (0,), {})
    return replace(base, kind="sft", settings=own, objective=data, tuning=tuning, parallel=Parallel())


def _plan(job: Job, processes: int) -> Plan:
    prepare_processor(job.settings.threads)
    device = pick_device(job.settings.device)
    if device.type == "cuda":
        pick_device(f"cuda:{processes - 1}")  # names the shortage of GPUs
    return make_plan(job, _Imagined(device, 0, processes))


def _disk(
    recipe: Recipe,
    pending: set[str],
    characters: int,
    config: PapaganConfig,
    plans: dict[str, Plan],
    kinds: list[str],
    out: Path,
) -> int:
    weights = parameter_count(config)
    stays = {
        "clean": _CLEANED * characters,
        "pack": 2 * characters / _CHARACTERS_A_TOKEN,
        "export": weights * (2 if recipe.export.model.dtype in ("bfloat16", "float16") else 4),
        "gguf": weights * sum(4 if kind == "F32" else 2 for kind in kinds),
    }
    for name, plan in plans.items():
        # The kept checkpoints, the best and the one being written, each with AdamW's moments; then the model.
        checkpoints = (getattr(recipe, name).checkpoints.keep + 2) * 12 * plan.trainable
        held = sum(file.stat().st_size for file in (out / name).glob("checkpoints/*/*"))
        finished = (out / name / "result.json").exists()  # and so about to be set aside, not resumed
        stays[name] = max(0, checkpoints - held * (not finished)) + 4 * weights
    total = sum(size for name, size in stays.items() if name in pending)
    return round(max(total, (_CLEANING + _CLEANED) * characters * ("clean" in pending)))


def _gb(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
