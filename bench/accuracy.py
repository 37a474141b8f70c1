"""What a narrower type, or a device's kernels, do to a real model's predictions."""

import argparse
import math
import statistics

from tables import table

import papagan
from papagan.devices import has_bfloat16, pick_device
from papagan.engine.request import Request

WINDOW = 512


def default_texts() -> dict[str, str]:
    """Texts that every installation has, and that int8 is not calibrated on."""
    from pydoc_data.topics import topics

    from papagan_training.evaluate.card import load_passages

    prose = " ".join(" ".join(topics[name].split()) for name in ("objects", "execmodel", "exceptions", "naming"))
    return {"English": prose, "Turkish": "\n\n".join(" ".join(sentences) for sentences in load_passages())}


def logprobs(model: str, texts: dict[str, str], windows: int, **options: str) -> dict[str, list[float]]:
    with papagan.load(model, **options) as loaded:
        scores = {}
        for name, text in texts.items():
            ids = loaded.text_prompt(text)[: windows * WINDOW]
            requests = [Request(ids[n : n + WINDOW], max_tokens=0, score_from=1) for n in range(0, len(ids), WINDOW)]
            scores[name] = [score.logprob for result in loaded.run(requests) for score in result.prompt_scores]
        return scores


def run(model: str, options: argparse.Namespace) -> str:
    texts = {path.name: path.read_text(encoding="utf-8") for path in options.text or []} or default_texts()
    exact = logprobs(model, texts, options.windows, device="cpu", dtype="float32")
    narrow = {"int8": {"quantize": "int8"}} if options.device == "cpu" else {}
    if has_bfloat16(pick_device(options.device)):  # emulated, it would take many minutes
        narrow["bfloat16"] = {"dtype": "bfloat16"}
    rows = []
    for kind, settings in narrow.items():
        for name, scores in logprobs(model, texts, options.windows, device=options.device, **settings).items():
            losses = [wide - score for wide, score in zip(exact[name], scores, strict=True)]
            change, error = math.expm1(statistics.mean(losses)), statistics.stdev(losses) / len(losses) ** 0.5
            perplexity = f"{math.exp(-statistics.mean(scores)):.2f}"
            rows.append((kind, name, f"{len(scores):,}", perplexity, f"{100 * change:+.2f} ± {100 * error:.2f} %"))
    return table(("Type", "Text", "Tokens", "Perplexity", "Over float32"), rows)
