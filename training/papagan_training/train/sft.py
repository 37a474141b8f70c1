"""Supervised fine-tuning on conversations."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from papagan.errors import PapaganError
from papagan.formats.assets import PAPAGAN_SAMPLING, Assets, read_assets
from papagan.formats.folder.config import read_config
from papagan.sampling import Sampling
from papagan.text.templates import ChatTemplate, JinjaTemplate, PapaganTemplate
from papagan_training.common.digests import fingerprint
from papagan_training.common.display import progress
from papagan_training.common.readers import ROW_FORMATS, Input, expand_inputs
from papagan_training.shards.reader import Shards
from papagan_training.shards.windows import TrainingWindows
from papagan_training.train.conversations import Skipped, Unusable, read_conversations
from papagan_training.train.examples import ChatData, Example, encode, hold_out
from papagan_training.train.job import Job, Result, locate_trainable
from papagan_training.train.loop import train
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
_FEW_STEPS = 30


def sft(model: str, data: Sequence[str | Input], out: Path, settings: SftSettings) -> Result:
    """Tune `model` in the folder `out`, or go on there. `out/model` is the merged model."""
    return train(sft_job(model, data, settings, out), out)


def sft_job(model: str, data: Sequence[str | Input], settings: SftSettings, out: Path | None = None) -> Job:
    sources = expand_inputs(data, out=out, formats=ROW_FORMATS)
    start = locate_trainable(model)
    config = read_config(start)
    assets = read_assets(start, settings.chat_template)
    template = assets.template or _first_template(assets)
    if assets.template is None:
        sampling = PAPAGAN_SAMPLING if assets.defaults == Sampling() else assets.defaults
        assets = replace(assets, template=template, defaults=sampling)
    if (max_length := settings.max_length or min(config.context, 4096)) > config.context:
        raise PapaganError(f"max_length ({max_length:,}) is more than the model's context ({config.context:,}).")
    examples, files = _read(sources, template, max_length, settings)
    if (highest := max(int(example.ids.max()) for example in examples)) >= config.vocab_size:
        raise PapaganError(f"The tokenizer of {model} gives id {highest:,}, for which the model has no embedding.")
    train_rows, held_out = hold_out(examples, settings.validation_share)
    replay, replayed = _replay(settings, assets, config.context)
    chats = ChatData(train_rows, held_out, assets.tokenizer, settings.batch_size, settings.seed, replay)
    logger.info("Training on %s rows, validating on %s.", f"{len(train_rows):,}", f"{len(held_out):,}")
    if (steps := settings.epochs * chats.epoch_steps) < _FEW_STEPS:
        enough = -(-_FEW_STEPS // chats.epoch_steps)
        logger.warning("These rows make only %d steps, in which a model learns little. Try --epochs %d.", steps, enough)
    name = str(start.resolve()) if Path(model).expanduser().exists() else model
    base = {"name": name, "folder": str(start.resolve()), "fingerprint": fingerprint(start)}
    return Job(
        kind="sft",
        settings=settings,
        config=config,
        assets=assets,
        data=chats,
        steps=steps,
        lr=settings.optimizer.lr or (min(0.1 / config.width, 1e-3) if settings.full else min(1 / config.width, 2e-3)),
        validate_every=settings.validation.every or chats.epoch_steps,
        identity={
            "the base model's hash": base["fingerprint"],
            "the hash of the rows' tokens": _digest(examples),
            "validation rows": len(held_out),
            "full": settings.full,
            "batch_size": settings.batch_size,
            "replay": replayed,
        },
        described={"base": name, "data": {"rows": len(train_rows), "validation_rows": len(held_out), "files": files}},
        start=start,
        tuning=None if settings.full else Tuning(settings.lora, _template_tokens(assets, examples), base),
    )


def _replay(settings: SftSettings, assets: Assets, context: int) -> tuple[Callable[[int], list[Example]], Any]:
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
        return [Example(windows[n].astype(np.int32), np.ones(own.context + 1, bool), b"") for n in numbers]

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
    return JinjaTemplate(opening + TEXT_TEMPLATE, tokenizer, assets.end_ids)


def _read(
    sources: Sequence[Input], template: ChatTemplate, max_length: int, settings: SftSettings
) -> tuple[list[Example], dict[str, Any]]:
    examples: list[Example] = []
    files: dict[str, Any] = {}
    for source in sources:
        found, skipped = [], Skipped()
        rows = read_conversations(source, skipped, settings.encoding, settings.question_column, settings.answer_column)
        with progress() as bar:
            for messages, place in bar.track(rows, description=f"Reading {source}"):
                try:
                    found.append(encode(template, messages, max_length))
                except Unusable as reason:
                    skipped.add(str(reason), place)
        if not found:
            raise PapaganError(f"No row of {source} can be used. {'; '.join(skipped.lines()[:3])}.")
        notes = skipped.lines()
        if shortened := sum(example.shortened for example in found):
            notes.append(f"{shortened:,} cut to the turns that fit in {max_length:,} tokens")
        logger.info("%s", "\n  ".join([f"{source}: {len(found):,} rows", *notes]))
        files[str(source)] = {"rows": len(found), "shortened": shortened, "skipped": dict(skipped.counts)}
        examples += found
    return examples, files


def _template_tokens(assets: Assets, examples: Sequence[Example]) -> tuple[int, ...]:
    """The special tokens in use: roles, starts and ends."""
    tokenizer, used = assets.tokenizer, np.zeros(assets.tokenizer.vocab_size, bool)
    for example in examples:
        used[example.ids] = True
    source = assets.template.source if assets.template else ""
    marks = [token for piece, token in tokenizer.added.items() if piece.strip() and piece in source]
    return tuple(
        sorted(
            token
            for token in {*tokenizer.control.values(), *marks, *assets.end_ids}
            if token < len(used) and used[token]
        )
    )


def _digest(examples: Sequence[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        digest.update(example.ids.tobytes() + example.mask.tobytes())
    return digest.hexdigest()
