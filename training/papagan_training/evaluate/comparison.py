"""Whether two models really differ: paired tests, which see far more than two standard errors do."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np


def compare(results: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Each model against the first, on each task's leading measure."""
    firsts: dict[tuple[str, int | None], dict[str, Any]] = {}
    for result in results:
        first = firsts.setdefault((result["task"], result["shots"]), result)
        if first is not result and len(result["item_scores"]) > 1:
            names = {
                "task": result["task"],
                "shots": result["shots"],
                "model": result["model"],
                "against": first["model"],
            }
            measure = "accuracy" if "macro_f1" in result["metrics"] else next(iter(result["metrics"]))
            yield names | {"measure": measure} | paired_test(first["item_scores"], result["item_scores"])


def paired_test(first: Sequence[float], second: Sequence[float]) -> dict[str, Any]:
    """Two-sided. McNemar's exact test where items are only won or lost outright, else the paired t-test."""
    from scipy import stats

    differences = np.array(second, float) - np.array(first, float)
    higher, lower = int((differences > 0).sum()), int((differences < 0).sum())
    if len(np.unique(np.abs(differences[differences != 0]))) <= 1:
        test, p_value = "McNemar", stats.binomtest(higher, higher + lower).pvalue if higher + lower else 1.0
    else:
        test, p_value = "paired t", stats.ttest_1samp(differences, 0).pvalue
    return {
        "difference": float(differences.mean()),
        "stderr": float(stats.sem(differences)),
        "items_higher": higher,
        "items_lower": lower,
        "test": test,
        "p_value": float(p_value),
    }
