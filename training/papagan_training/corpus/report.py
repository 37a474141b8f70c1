"""The figures of a run, and the page that shows them."""

import math
from collections import Counter
from importlib.resources import files
from itertools import accumulate
from typing import Any

import jinja2

from papagan_training.common.text import MASKS
from papagan_training.corpus.stats import KEPT, Stats

VERSION = 1
MAX_FIELDS = 50
STAGES = ("repair", "language", "gopher", "quality", "abuse", "duplicates", "evaluation")
SHARES = {
    "usable": (KEPT,),
    "too_short": ("repair/empty", "repair/too_short", "gopher/too_few_words"),
    "abusive": ("abuse/abusive_terms",),
    "evaluation": ("evaluation/test_overlap",),
}
_QUANTILES = {"min": 0, "p5": 0.05, "q1": 0.25, "median": 0.5, "q3": 0.75, "p95": 0.95, "max": 1}


def figures(
    stats: Stats, counts: Counter[str], settings: dict[str, Any], tests: dict[str, Any] | None
) -> dict[str, Any]:
    """`counts` are the first pass's, summed over blocks. `tests` is the test index's list of items."""
    documents, characters = stats.total("documents"), stats.total("characters")
    return {
        "version": VERSION,
        "settings": settings,
        "input": {
            "rows": counts["rows"],
            "characters": counts["characters"],
            "broken": stats.broken,
            "joined": counts["grouped"] - counts["groups"],
            "split": counts["split"],
            "documents": documents.total(),
        },
        "kept": {"documents": documents[KEPT], "characters": characters[KEPT]},
        "funnel": _funnel(documents, characters),
        "sources": {name: _source(source) for name, source in sorted(stats.sources.items())},
        "masks": {kind: {"all": counts[f"mask/{kind}"], "kept": stats.masks_kept[kind]} for kind in MASKS},
        "fields_left_out": sorted(key.removeprefix("field/") for key in counts if key.startswith("field/"))[
            :MAX_FIELDS
        ],
        "evaluation": tests and _evaluation(stats, tests),
        "broken_rows": stats.broken_rows,
        "samples": dict(sorted(stats.samples.items(), key=lambda item: STAGES.index(item[0].partition("/")[0]))),
    }


def _funnel(documents: Counter[str], characters: Counter[str]) -> list[dict[str, Any]]:
    left, funnel = documents.total(), []
    for stage in STAGES:
        rules = {
            outcome.partition("/")[2]: {"documents": count, "characters": characters[outcome]}
            for outcome, count in documents.most_common()
            if outcome.startswith(stage + "/")
        }
        dropped = sum(rule["documents"] for rule in rules.values())
        left -= dropped
        funnel.append({"stage": stage, "dropped": dropped, "left": left, "rules": rules})
    return funnel


def _source(source: dict[str, dict[str, int]]) -> dict[str, Any]:
    documents = source["documents"]
    total = sum(documents.values())
    parts = {name: sum(documents.get(outcome, 0) for outcome in outcomes) for name, outcomes in SHARES.items()}
    parts["other"] = total - sum(parts.values())
    lengths = sorted((int(length), count) for length, count in source["lengths"].items())
    up_to = list(zip(lengths, accumulate(count for _, count in lengths), strict=True))
    return {
        "documents": total,
        "characters": sum(source["characters"].values()),
        "kept": {"documents": documents.get(KEPT, 0), "characters": source["characters"].get(KEPT, 0)},
        "shares": {name: round(count / total, 4) for name, count in parts.items()},
        "length": {
            name: next(length for (length, _), seen in up_to if seen >= share * total)
            for name, share in _QUANTILES.items()
        },
    }


def _evaluation(stats: Stats, tests: dict[str, Any]) -> dict[str, Any]:
    hits = sorted((int(item), count) for item, count in stats.test_hits.items())
    return {
        "items": len(tests["items"]),
        "too_short_to_search": tests["unsearchable"],
        "hit": [{"item": item, **tests["items"][item], "documents": count} for item, count in hits],
    }


def render(report: dict[str, Any]) -> str:
    """One page with no script and no outside resource. The corpus's text is escaped."""
    longest = max((source["length"]["max"] for source in report["sources"].values()), default=1)
    decades = max(2, math.ceil(math.log10(longest + 1)))
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["n"] = "{:,}".format
    environment.filters["percent"] = lambda share: f"{100 * share:.1f}%"
    environment.filters["on_axis"] = lambda length: f"{100 * math.log10(max(1, length)) / decades:.2f}%"
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(**report, decades=decades)
