"""`papagan tokenizer train` as a function."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from papagan.files import write_aside
from papagan.tokenizer import load_tokenizer
from papagan_training.common.display import progress
from papagan_training.tokenizer.job import Job, SampleSettings
from papagan_training.tokenizer.styles import POLYGLOT_MASKS, train_papagan, train_polyglot


class TokenizerSettings(SampleSettings):
    style: Literal["papagan", "polyglot"] = "papagan"
    vocab_size: int | None = Field(None, ge=300, le=1_000_000)  # None: as published for the style


def train_tokenizer(settings: TokenizerSettings, out: Path) -> dict[str, Any]:
    """Make the tokenizer folder `out`, unless it already holds this very work, and return its report."""
    job = Job(settings, out)
    report = job.earlier_report()
    if report:
        return report
    sample = job.take_sample()
    polyglot = settings.style == "polyglot"
    wanted = settings.vocab_size or (30_000 if polyglot else 32_000)
    with write_aside(out) as draft, progress() as bars:
        draft.mkdir()
        bars.add_task(f"Learning {wanted:,} pieces from {sample.used.total():,} characters", total=None)
        (train_polyglot if polyglot else train_papagan)(sample.passages, wanted, draft)
        size = load_tokenizer(draft).vocab_size
        job.check_yield(sample, size - polyglot * len(POLYGLOT_MASKS), wanted, "--vocab-size")
        return job.write_report(draft, sample, style=settings.style, vocab_size=size)
