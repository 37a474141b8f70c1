"""`papagan pack` as a function."""

import logging
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, Field

from papagan.errors import PapaganError
from papagan.files import write_json
from papagan.tokenizer import load_tokenizer
from papagan_training.common.digests import digest
from papagan_training.common.find_tokenizer import find_tokenizer
from papagan_training.common.readers import describe, expand_inputs
from papagan_training.common.sources import check_weights, read_texts
from papagan_training.shards.manifest import MANIFEST, Manifest, read_manifest, tokenizer_hash
from papagan_training.shards.reader import Shards
from papagan_training.shards.writer import write_shards

logger = logging.getLogger(__name__)


class PackSettings(BaseModel, extra="forbid", frozen=True):
    inputs: list[str] = Field(min_length=1)
    tokenizer: str
    validation: float = Field(0.01, ge=0, le=0.5)  # the share of documents held out
    weights: dict[str, float] = {}
    text_field: str | None = None
    encoding: str = "utf-8"


def pack(settings: PackSettings, out: Path) -> Manifest:
    """Make the shard folder `out`, or only set its weights if it already holds these tokens."""
    folder = find_tokenizer(settings.tokenizer)
    if folder.is_file() and folder.name not in ("tokenizer.json", "tokenizer.model"):
        raise PapaganError(f"--tokenizer names a tokenizer folder or a model folder, which {folder} is not.")
    tokenizer = load_tokenizer(folder.parent if folder.is_file() else folder)
    inputs = expand_inputs(settings.inputs, out=out)
    tokens = settings.model_dump(exclude={"inputs", "tokenizer", "weights"})
    job = digest([tokens, tokenizer_hash(tokenizer), [describe(each) for each in inputs]])
    if (out / MANIFEST).is_file() and read_manifest(out).job == job:
        return _reweigh(out, settings.weights)
    texts = read_texts(inputs, settings.text_field, settings.encoding)
    manifest = write_shards(out, tokenizer, texts, validation=settings.validation, weights=settings.weights, job=job)
    if settings.validation and not any(source.validation.documents for source in manifest.sources.values()):
        logger.warning("The input is one document, so none is left for validation. `papagan clean` splits long ones.")
    try:
        check_weights(settings.weights, manifest.sources)
    except PapaganError as error:
        raise PapaganError(f"{error} The tokens are packed: rerun with the right names to set the weights.") from None
    return manifest


def _reweigh(folder: Path, weights: Mapping[str, float]) -> Manifest:
    """Weights are only in the manifest, so changing them needs no new tokens."""
    manifest = Shards(folder).manifest
    before = manifest.fingerprint
    check_weights(weights, manifest.sources)
    for name, source in manifest.sources.items():
        source.weight = weights.get(name, 1.0)
    if manifest.fingerprint != before:
        write_json(folder / MANIFEST, manifest.model_dump())
    return manifest
