"""Preference tuning on chosen and rejected answers."""

import math
from collections.abc import Sequence
from pathlib import Path

from papagan.errors import PapaganError
from papagan_training.common.readers import ROW_FORMATS, Input, expand_inputs
from papagan_training.train.base import open_base
from papagan_training.train.conversations import Conversation, Skipped, Unusable, read_pairs
from papagan_training.train.examples import Lesson, encode, hold_out
from papagan_training.train.job import Job, Result
from papagan_training.train.loop import train
from papagan_training.train.objectives.preference import PreferenceObjective
from papagan_training.train.settings import DpoSettings
from papagan_training.train.tuning import Tuning

_LEAST_STEPS = 30
_MOST_EPOCHS = 10


def dpo(model: str, data: Sequence[str | Input], out: Path, settings: DpoSettings) -> Result:
    """Tune `model` in the folder `out`, or go on there. `out/model` is the merged model."""
    return train(dpo_job(model, data, settings, out), out)


def dpo_job(model: str, data: Sequence[str | Input], settings: DpoSettings, out: Path | None = None) -> Job:
    base, settings = open_base(model, settings), settings.with_methods(faq=False)
    template = base.assets.template
    if template is None:
        raise PapaganError(f"{model} is a base model with no chat template. Teach it to chat with `papagan sft` first.")

    def to_lesson(sides: list[Conversation]) -> Lesson:
        lessons = [encode(template, side, base.max_length) for side in sides]
        if any(lesson.shortened or len(lesson.examples) > 1 for lesson in lessons):
            raise Unusable(f"the turns that differ do not make one example of at most {base.max_length:,} tokens")
        examples = tuple(lesson.examples[0] for lesson in lessons)
        return Lesson(sides[0], examples, lost_reasoning=any(lesson.lost_reasoning for lesson in lessons))

    sources = {source: Skipped() for source in expand_inputs(data, out=out, formats=ROW_FORMATS)}
    read = [(str(each), read_pairs(each, skipped, settings.encoding), skipped) for each, skipped in sources.items()]
    lessons, files = base.encode(read, to_lesson)
    pairs, held_out = hold_out(lessons, settings.validation_share)
    objective = PreferenceObjective(pairs, held_out, settings.batch_size or 8, settings.seed, settings.beta)
    epochs = settings.epochs or min(_MOST_EPOCHS, math.ceil(_LEAST_STEPS / objective.epoch_steps))
    return Job(
        kind="dpo",
        settings=settings,
        config=base.config,
        assets=base.assets.with_template(template),
        objective=objective,
        steps=epochs * objective.epoch_steps,
        lr=settings.optimizer.lr or min(0.1 / base.config.width, 2e-4),
        validate_every=settings.validation.every or max(objective.epoch_steps, 1 if held_out else 25),
        identity=base.identity(lessons, held_out) | {"batch_size": objective.batch_size, "beta": settings.beta},
        described=base.described(pairs, held_out, files),
        start=base.folder,
        tuning=Tuning(settings.lora.aimed(few_rows=False), (), base.record),
    )
