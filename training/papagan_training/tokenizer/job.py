"""What training and extending share: the text that they learn from, and the report by which a rerun knows its work."""

from pathlib import Path
from typing import Any

from pydantic import ByteSize, Field

from papagan.errors import PapaganError
from papagan.files import read_json, require_free, write_json
from papagan_training.common.digests import digest
from papagan_training.common.readers import describe, expand_inputs
from papagan_training.common.settings import Section
from papagan_training.common.sources import check_weights, read_texts
from papagan_training.tokenizer.sample import Sample, take_sample

REPORT = "training.json"


class SampleSettings(Section):
    inputs: list[str] = Field(min_length=1)
    allow_smaller: bool = False  # accept fewer pieces where the text yields no more
    sample: ByteSize = Field(ByteSize(200_000_000), ge=10_000)  # in characters
    weights: dict[str, float] = {}  # noqa: RUF012
    seed: int = 0
    text_field: str | None = None
    encoding: str = "utf-8"


class Job:
    def __init__(self, settings: SampleSettings, out: Path, *more_inputs: Any) -> None:
        check_weights(settings.weights)
        self._settings, self._out = settings, out
        self._inputs = expand_inputs(settings.inputs, out=out)
        described = [describe(each) for each in self._inputs]
        self._digest = digest([settings.model_dump(exclude={"inputs"}), described, *more_inputs])

    def earlier_report(self) -> dict[str, Any] | None:
        """If the output holds this very work. One that holds anything else is refused."""
        report = read_json(self._out / REPORT) if (self._out / REPORT).is_file() else {}
        if report.get("job") == self._digest:
            return report
        require_free(self._out)
        return None

    def take_sample(self) -> Sample:
        settings = self._settings
        texts = read_texts(self._inputs, settings.text_field, settings.encoding)
        sample = take_sample(texts, settings.sample, settings.weights, settings.seed)
        check_weights(settings.weights, sample.read)
        if not sample.passages:
            raise PapaganError("There is no text to train on: the input is blank, or its weights are zero.")
        return sample

    def check_yield(self, sample: Sample, learnt: int, wanted: int, option: str) -> None:
        if learnt < wanted and not self._settings.allow_smaller:
            raise PapaganError(
                f"{sample.used.total():,} characters of text yield only {learnt:,} pieces, not {wanted:,}. "
                f"Give more text or a lower {option}, or add --allow-smaller."
            )

    def write_report(self, folder: Path, sample: Sample, **figures: Any) -> dict[str, Any]:
        sources = {name: {"read": read, "used": sample.used[name]} for name, read in sorted(sample.read.items())}
        report = {"version": 1, "job": self._digest, **figures, "sources": sources}
        write_json(folder / REPORT, report)
        return report
