"""`papagan tokenizer train` as a function."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ByteSize, ConfigDict, Field

from papagan.errors import PapaganError
from papagan.files import read_json, require_free, write_aside, write_json
from papagan.tokenizer import load_tokenizer
from papagan_training.common.command import progress
from papagan_training.common.readers import describe, expand_inputs
from papagan_training.shards.manifest import check_weights, digest
from papagan_training.tokenizer.sample import take_sample
from papagan_training.tokenizer.styles import POLYGLOT_MASKS, train_papagan, train_polyglot
from papagan_training.tokenizer.texts import read_texts

REPORT = "training.json"


class TokenizerSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    inputs: list[str] = Field(min_length=1)
    style: Literal["papagan", "polyglot"] = "papagan"
    vocab_size: int | None = Field(None, ge=300, le=1_000_000)  # None: as published for the style
    allow_smaller: bool = False  # accept fewer pieces where the text yields no more
    sample: ByteSize = Field(ByteSize(200_000_000), ge=10_000)  # in characters
    weights: dict[str, float] = {}
    seed: int = 0
    text_field: str | None = None
    encoding: str = "utf-8"


def train_tokenizer(settings: TokenizerSettings, out: Path) -> dict[str, Any]:
    """Make the tokenizer folder `out`, unless it already holds this very work, and return its report."""
    check_weights(settings.weights)
    inputs = expand_inputs(settings.inputs, out=out)
    job = digest([settings.model_dump(exclude={"inputs"}), [describe(each) for each in inputs]])
    if (out / REPORT).is_file() and (report := read_json(out / REPORT)).get("job") == job:
        return report
    require_free(out)

    texts = read_texts(inputs, settings.text_field, settings.encoding)
    sample = take_sample(texts, settings.sample, settings.weights, settings.seed)
    check_weights(settings.weights, sample.read)
    if not sample.passages:
        raise PapaganError("There is no text to train on: the input is blank, or its weights are zero.")
    polyglot = settings.style == "polyglot"
    wanted = settings.vocab_size or (30_000 if polyglot else 32_000)
    with write_aside(out) as draft, progress() as bars:
        draft.mkdir()
        bars.add_task(f"Learning {wanted:,} pieces from {sample.used.total():,} characters", total=None)
        (train_polyglot if polyglot else train_papagan)(sample.passages, wanted, draft)
        size = load_tokenizer(draft).vocab_size
        if (learned := size - polyglot * len(POLYGLOT_MASKS)) < wanted and not settings.allow_smaller:
            raise PapaganError(
                f"{sample.used.total():,} characters of text yield only {learned:,} pieces, not {wanted:,}. "
                "Give more text or a lower --vocab-size, or add --allow-smaller."
            )
        report = {
            "version": 1,
            "job": job,
            "style": settings.style,
            "vocab_size": size,
            "sources": {name: {"read": read, "used": sample.used[name]} for name, read in sorted(sample.read.items())},
        }
        write_json(draft / REPORT, report)
    return report
