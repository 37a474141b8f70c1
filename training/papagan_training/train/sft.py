"""Supervised fine-tuning on conversations."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from papagan.errors import PapaganError
from papagan.files import read_json
from papagan.formats.assets import PAPAGAN_SAMPLING, Assets
from papagan.sampling import Sampling
from papagan.text.templates import ChatTemplate, PapaganTemplate
from papagan_training.common.checkpoints import RUN_FILE, is_run
from papagan_training.common.readers import ROW_FORMATS, Input, expand_inputs
from papagan_training.common.settings import merge
from papagan_training.shards.reader import Shards
from papagan_training.shards.windows import TrainingWindows
from papagan_training.train.base import Base, open_base
from papagan_training.train.before_after import BeforeAfter
from papagan_training.train.conversations import Skipped, read_conversations
from papagan_training.train.examples import Example, Lesson, encode, examples_of, hold_out, stretches
from papagan_training.train.job import Job, Result
from papagan_training.train.loop import train
from papagan_training.train.objectives.chat import ChatObjective, Extra
from papagan_training.train.rewording import Rewording, is_question
from papagan_training.train.settings import SftSettings
from papagan_training.train.tuning import Tuning

logger = logging.getLogger(__name__)

# For a base model whose vocabulary has no role tokens: roles in plain text need no new rows, and it has seen them all.
TEXT_TEMPLATE = (
    "{%- for m in messages -%}"
    "{{- '### ' + m.role.capitalize() + ':\\n' + m.content + (eos_token if m.role == 'assistant' else '\\n') -}}"
    "{%- endfor -%}"
    "{%- if add_generation_prompt -%}{{- '### Assistant:\\n' -}}{%- endif -%}"
)
FEW_ROWS = 1000  # up to here the rows are facts to be learnt by heart; more are examples of a skill
FAQ_EPOCHS = 28
_REMEMBERED_EPOCHS = 19  # in which decay shrinks a FAQ's adapters by a factor of e
_LEAST_STEPS = 150
_FEW_STEPS = 30
# A FAQ has one right answer, and a penalty would work against the words that it shares with the question.
FAQ_SAMPLING = Sampling(temperature=0.0)


def sft(model: str, data: Sequence[str | Input], out: Path, settings: SftSettings) -> Result:
    """Tune `model` in the folder `out`, or go on there. `out/model` is the merged model."""
    return train(sft_job(model, data, settings, out), out)


def preview(model: str, data: Sequence[str | Input], settings: SftSettings, count: int) -> list[list[tuple[str, bool]]]:
    """The first conversations as the model reads them: stretches of text, each with whether it is learnt."""
    assets, lessons, _ = _read(open_base(model, settings), data, settings, None)
    return [stretches(example, assets.tokenizer) for example in examples_of(lessons[:count])]


def sft_job(model: str, data: Sequence[str | Input], settings: SftSettings, out: Path | None = None) -> Job:
    base = open_base(model, settings)
    assets, lessons, files = _read(base, data, settings, out)
    early = _early_settings(out)
    if early:
        settings = _as_started(settings, early)
    until_learnt = settings.epochs is None
    settings = _fitted(settings, lessons, base)
    template = assets.template
    assert settings.epochs and settings.batch_size and template
    rows, held_out = hold_out(lessons, settings.validation_share)
    if held_out:
        logger.info("%s rows are held out for validation, and will not be learnt.", f"{len(held_out):,}")
    if settings.reword:
        assets = replace(assets, defaults=FAQ_SAMPLING)
    replay, replayed = _replay(settings, assets, base.config.context)
    keep = settings.keep_skills or 0
    objective = ChatObjective(
        rows,
        held_out,
        assets.tokenizer,
        settings.batch_size,
        settings.seed,
        replay=replay,
        rewording=Rewording(rows, template, base.max_length) if settings.reword else None,
        before_after=BeforeAfter(base.folder, assets, rows, base.max_length, keep, settings.compare),
        until_learnt=until_learnt and len(rows) <= FEW_ROWS,
        whitened=settings.whitened,
    )
    steps = settings.epochs * objective.epoch_steps
    if steps < _FEW_STEPS:
        logger.warning("These rows make only %d steps, in which a model learns little. Leave --epochs out.", steps)
    lr = settings.optimizer.lr or _rate(base.config.width, settings)
    settings = _with_decay(settings, lr, objective.epoch_steps)
    return Job(
        kind="sft",
        settings=settings,
        config=base.config,
        assets=assets,
        objective=objective,
        steps=steps,
        lr=lr,
        validate_every=settings.validation.every
        or max(objective.epoch_steps, 1 if held_out else 50 if settings.reword else 25),
        identity=base.identity(lessons, held_out)
        | {"full": settings.full, "batch_size": settings.batch_size, "replay": replayed}
        | ({} if early else {"keep_skills": settings.keep_skills, "reword": settings.reword}),
        described=base.described(rows, held_out, files),
        start=base.folder,
        tuning=None if settings.full else Tuning(settings.lora, _template_tokens(assets, lessons), base.record),
    )


def _rate(width: int, settings: SftSettings) -> float:
    if settings.full:
        return min(0.1 / width, 1e-3)
    return min(1.3 / width, 4e-3) if settings.whitened else min(1 / width, 2e-3)


def _with_decay(settings: SftSettings, lr: float, epoch_steps: int) -> SftSettings:
    """Muon moves every adapter at every step. Decay takes back what the rows do not ask for again and again."""
    optimizer = settings.optimizer
    if not settings.whitened or "weight_decay" in optimizer.model_fields_set:
        return settings
    decay = 1 / (lr * max(_LEAST_STEPS, _REMEMBERED_EPOCHS * epoch_steps))
    return settings.model_copy(update={"optimizer": optimizer.model_copy(update={"weight_decay": decay})})


def _fitted(settings: SftSettings, lessons: Sequence[Lesson], base: Base) -> SftSettings:
    """What the settings leave open, chosen from the data."""
    few = len(lessons) <= FEW_ROWS
    faq = few and sum(is_question(lesson.conversation) for lesson in lessons) >= 0.8 * len(lessons)
    reword = faq and settings.epochs is None if settings.reword is None else settings.reword
    batch_size = settings.batch_size or (4 if reword and len(lessons) <= 100 else 8)
    enough = math.ceil(_LEAST_STEPS / math.ceil(len(lessons) / batch_size))
    faq_epochs = 2 * FAQ_EPOCHS if settings.full else FAQ_EPOCHS  # every weight moves, so the rate is lower
    chosen = {
        "reword": reword,
        "batch_size": batch_size,
        "epochs": settings.epochs or max(enough, faq_epochs if reword else 3),
        "lora": settings.lora.aimed(few),
    }
    if settings.keep_skills is None:
        # A base model has no answers of its own to keep, nor has a chat model under a new template.
        chosen["keep_skills"] = 3 if few and base.assets.template and not settings.chat_template else 0
    return settings.with_methods(reword).model_copy(update=chosen)


def _early_settings(out: Path | None) -> dict[str, Any] | None:
    """Of a run in `out` that began before settings were chosen from the data."""
    record = read_json(out / RUN_FILE) if out and is_run(out) else {}
    return record["settings"] if record.get("kind") == "sft" and "reword" not in record["identity"] else None


def _as_started(settings: SftSettings, stored: dict[str, Any]) -> SftSettings:
    """What the settings leave open stays as it was when the run began."""
    then = {key: stored[key] for key in ("epochs", "batch_size", "validation_share")}
    then |= {"lora": {"targets": stored["lora"]["targets"]}, "keep_skills": 0, "reword": False, "compare": False}
    return SftSettings.model_validate(merge(then, settings.model_dump(exclude_defaults=True)))


def _read(
    base: Base, data: Sequence[str | Input], settings: SftSettings, out: Path | None
) -> tuple[Assets, list[Lesson], dict[str, Any]]:
    """The assets that the tuned model will have, the rows under their template, and each file's counts."""
    columns = (settings.question_column, settings.answer_column)
    read = []
    for source in expand_inputs(data, out=out, formats=ROW_FORMATS):
        skipped = Skipped()
        read.append((str(source), list(read_conversations(source, skipped, settings.encoding, *columns)), skipped))
    assets = base.assets
    template = assets.template or _first_template(assets)
    if any(conversation.uses_tools for _, rows, _ in read for conversation, _ in rows):
        template = template.with_tools()
    if assets.template is None and assets.defaults == Sampling():
        assets = replace(assets, defaults=PAPAGAN_SAMPLING)
    lessons, files = base.encode(read, lambda conversation: encode(template, conversation, base.max_length))
    return assets.with_template(template), lessons, files


def _replay(settings: SftSettings, assets: Assets, context: int) -> tuple[Extra, Any]:
    """Each step's windows of plain text, and what identifies them."""
    own = settings.replay
    if not own.windows:
        return lambda step: [], None
    if own.shards is None:
        raise PapaganError("replay.windows needs replay.shards, a folder from `papagan pack`.")
    if own.context > context:
        raise PapaganError(f"replay.context ({own.context:,}) is more than the model's context ({context:,}).")
    shards = Shards(Path(own.shards).expanduser())
    shards.check_tokenizer(assets.tokenizer)
    windows = TrainingWindows(shards, own.context, settings.seed, own.weights)

    def examples(step: int) -> list[Example]:
        numbers = range((step - 1) * own.windows, step * own.windows)
        return [Example(windows[n].astype(np.int32), np.ones(own.context + 1, np.float32)) for n in numbers]

    return examples, [shards.manifest.fingerprint, own.windows, own.context, own.weights]


def _first_template(assets: Assets) -> ChatTemplate:
    """For a base model: Papağan's template where its role pieces exist, else roles in plain text."""
    tokenizer = assets.tokenizer
    try:
        return PapaganTemplate(tokenizer)
    except PapaganError:
        if tokenizer.eos_id is None:
            raise PapaganError("This model's tokenizer names no end token, so its answers could never end.") from None
    logger.info("The model has no chat template and no role tokens: its turns will open with `### User:` and the like.")
    opening = "{{- bos_token -}}" if tokenizer.add_bos else ""
    return ChatTemplate(opening + TEXT_TEMPLATE, tokenizer, assets.end_ids)


def _template_tokens(assets: Assets, lessons: Sequence[Lesson]) -> tuple[int, ...]:
    """The special tokens in use: roles, starts and ends."""
    tokenizer, used = assets.tokenizer, np.zeros(assets.tokenizer.vocab_size, bool)
    for example in examples_of(lessons):
        used[example.ids] = True
    source = assets.template.source if assets.template else ""
    marks = [token for piece, token in tokenizer.added.items() if piece.strip() and piece in source]
    special = {*tokenizer.control.values(), *marks, *assets.end_ids}
    return tuple(token for token in np.flatnonzero(used).tolist() if token in special)
