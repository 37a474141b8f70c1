"""Counts and samples of output rows, in a form that adds up over blocks in bounded memory."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from xxhash import xxh3_64_intdigest

from papagan_training.common.text import MASKS

KEPT = "kept"
BROKEN = "read/broken_row"
SAMPLES = 5
SAMPLE_LENGTH = 400
MAX_SOURCES = 200
MAX_BROKEN_LISTED = 1000
OTHER_SOURCES = "(other sources)"
_SAMPLE_FIELDS: tuple[str, ...] = ("id", "source", "file", "line", "detail", "duplicate_of")


@dataclass
class Stats:
    """An *outcome* is `kept` or `stage/rule`. Keys are strings, since they are stored as JSON."""

    # By source: documents and characters for each outcome, and documents for each length.
    sources: dict[str, dict[str, dict[str, int]]] = field(default_factory=dict)
    samples: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    masks_kept: dict[str, int] = field(default_factory=Counter)
    test_hits: dict[str, int] = field(default_factory=Counter)
    broken: int = 0
    broken_rows: list[dict[str, Any]] = field(default_factory=list)

    def add(self, row: dict[str, Any]) -> None:
        outcome = f"{row['stage']}/{row['rule']}" if "stage" in row else KEPT
        if outcome == BROKEN:
            self._add_broken(1, [{"file": row["file"], "line": row["line"], "reason": row["detail"]}])
            return
        text, source = row["text"], self._source(row["source"])
        source["documents"][outcome] += 1
        source["characters"][outcome] += len(text)
        source["lengths"][str(int(float(f"{len(text):.3g}")))] += 1
        for item in row.get("test_items", ()):
            self.test_hits[str(item)] += 1
        if outcome != KEPT:
            sample = {key: row[key] for key in _SAMPLE_FIELDS if key in row}
            self._add_samples(outcome, [{**sample, "text": text[:SAMPLE_LENGTH], "characters": len(text)}])
        elif "<|" in text:
            for kind, mask in MASKS.items():
                self.masks_kept[kind] += text.count(mask)

    def absorb(self, other: "Stats") -> None:
        for name, source in other.sources.items():
            for measure, counts in source.items():
                _add_counts(self._source(name)[measure], counts)
        for outcome, samples in other.samples.items():
            self._add_samples(outcome, samples)
        _add_counts(self.masks_kept, other.masks_kept)
        _add_counts(self.test_hits, other.test_hits)
        self._add_broken(other.broken, other.broken_rows)

    def total(self, measure: str) -> Counter[str]:
        total: Counter[str] = Counter()
        for source in self.sources.values():
            total.update(source[measure])
        return total

    def _source(self, name: str) -> dict[str, dict[str, int]]:
        if name not in self.sources:
            name = name if len(self.sources) < MAX_SOURCES else OTHER_SOURCES
            self.sources.setdefault(name, {"documents": Counter(), "characters": Counter(), "lengths": Counter()})
        return self.sources[name]

    def _add_samples(self, outcome: str, samples: list[dict[str, Any]]) -> None:
        """Keeping the smallest hashes samples the whole corpus evenly, and alike in every run."""
        pool = [*self.samples.get(outcome, []), *samples]
        self.samples[outcome] = sorted(pool, key=lambda sample: xxh3_64_intdigest(b"%d" % sample["id"]))[:SAMPLES]

    def _add_broken(self, count: int, rows: list[dict[str, Any]]) -> None:
        self.broken += count
        self.broken_rows += rows[: MAX_BROKEN_LISTED - len(self.broken_rows)]


def _add_counts(total: dict[str, int], counts: dict[str, int]) -> None:
    for key, count in counts.items():
        total[key] += count
