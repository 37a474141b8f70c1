"""Pretraining on token shards, from random weights or from a model's."""

import logging
import math
from dataclasses import replace
from pathlib import Path

from papagan.errors import PapaganError
from papagan.formats.assets import PAPAGAN_SAMPLING, Assets, read_assets
from papagan.formats.folder.config import read_config, to_hf
from papagan.model.config import PapaganConfig, neox_config
from papagan_training.common.digests import fingerprint
from papagan_training.shards.reader import Shards
from papagan_training.shards.windows import TrainingWindows, ValidationWindows
from papagan_training.train.job import Job, Result, locate_trainable
from papagan_training.train.loop import train
from papagan_training.train.objectives.text import TextObjective
from papagan_training.train.settings import PretrainSettings, Shape

logger = logging.getLogger(__name__)


def pretrain(shards: Path, out: Path, settings: PretrainSettings) -> Result:
    """Train in the folder `out`, or go on there. `out/model` is the model with the best validation loss."""
    return train(pretrain_job(shards, settings), out)


def pretrain_job(folder: Path, settings: PretrainSettings) -> Job:
    shards = Shards(folder)
    start = locate_trainable(settings.init) if settings.init else None
    if start:
        assets, config = read_assets(start), _continued(read_config(start), settings)
        shards.check_tokenizer(assets.tokenizer)
        context = settings.context or min(config.context, 2048)
    else:
        context = settings.context or 1024
        assets = Assets(shards.tokenizer, defaults=PAPAGAN_SAMPLING)
        config = new_config(settings.model, shards.manifest.vocab_size, context)
    if settings.batch_tokens % context:
        raise PapaganError(f"batch_tokens ({settings.batch_tokens:,}) must be a multiple of the context ({context:,}).")
    windows = TrainingWindows(shards, context, settings.seed, settings.weights)
    epoch = windows.per_epoch * context
    steps = settings.steps or math.ceil((settings.tokens or (settings.epochs or 1) * epoch) / settings.batch_tokens)
    held_out = ValidationWindows(
        shards, context, -(-(settings.validation_tokens or 8 * settings.batch_tokens) // context)
    )
    if not held_out.characters:
        logger.warning("%s has no validation text, so the run cannot tell when it overfits.", folder)
    short, until = _short_windows(settings, context, steps)
    weights = {name: settings.weights.get(name, source.weight) for name, source in shards.manifest.sources.items()}
    return Job(
        kind="pretrain",
        settings=settings,
        config=config,
        assets=assets,
        objective=TextObjective(windows, held_out, context, settings.batch_tokens, short, until),
        steps=steps,
        lr=settings.optimizer.lr or min(1 / config.width, 4e-3) * (0.1 if start else 1),
        validate_every=settings.validation.every or min(500, math.ceil(steps / 10)),
        identity={
            "the shards' hash": shards.manifest.fingerprint,
            "the hash of init": fingerprint(start) if start else None,
            "context": context,
            "batch_tokens": settings.batch_tokens,
            "weights": weights,
            "validation windows": len(held_out),
            "short_windows": [short, until],
        },
        described={
            "base": settings.init,
            "data": {
                "shards": str(folder.resolve()),
                "epochs": round(steps * settings.batch_tokens / epoch, 3),
                "sources": {
                    name: {"tokens": source.train.tokens, "weight": weights[name]}
                    for name, source in shards.manifest.sources.items()
                },
            },
        },
        start=start,
        parallel=settings.parallel,
    )


def new_config(shape: Shape, vocab_size: int, context: int) -> PapaganConfig:
    width = shape.width or 256
    heads = shape.heads or max(1, width // 64)
    vocab_size = _round_up(vocab_size, shape.pad_vocabulary_to or 1)
    if shape.family == "gpt_neox":
        config = neox_config(vocab_size=vocab_size, layers=6, width=width, heads=heads, rotary_fraction=0.5)
    else:
        config = PapaganConfig(vocab_size, layers=6, width=width, heads=heads, mlp_width=_round_up(8 * width // 3, 128))
    config = replace(config, context=context, **shape.model_dump(exclude_none=True, exclude={"pad_vocabulary_to"}))
    to_hf(config)  # a shape that no model folder can record fails now, not at the first checkpoint
    return config


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _continued(config: PapaganConfig, settings: PretrainSettings) -> PapaganConfig:
    for name, value in settings.model.model_dump(exclude_none=True, exclude={"pad_vocabulary_to"}).items():
        actual = config.n_kv_heads if name == "kv_heads" else getattr(config, name)
        if value != actual:
            raise PapaganError(f"model.{name} is {value}, but {settings.init} has {actual}. --init keeps its shape.")
    return replace(config, context=max(config.context, settings.context or 0))


def _short_windows(settings: PretrainSettings, context: int, steps: int) -> tuple[int, int]:
    short = settings.short_windows
    if short is None:
        return 0, 0
    if context % short.context:
        raise PapaganError(f"short_windows.context ({short.context:,}) must divide the context ({context:,}).")
    if settings.parallel.pipeline > 1:
        raise PapaganError("A pipeline passes batches of one shape, so it cannot have short_windows.")
    return short.context, int(short.share * steps)
