"""What each way of running a real model does to its perplexity, against float32 in plain torch."""

import argparse
import math
import statistics
from pathlib import Path

from random_model import gguf_of
from tables import table

import papagan
from papagan.checkpoint.locate import locate
from papagan.engine.request import Request

WINDOW = 512


def default_texts() -> dict[str, str]:
    """Texts that every installation has."""
    from pydoc_data.topics import topics

    from papagan_training.evaluate.card import load_passages

    prose = " ".join(" ".join(topics[name].split()) for name in ("objects", "execmodel", "exceptions", "naming"))
    return {"English": prose, "Turkish": "\n\n".join(" ".join(sentences) for sentences in load_passages())}


def logprobs(model: Path, texts: dict[str, str], windows: int, **options: str) -> list[float]:
    with papagan.load(model, **options) as loaded:
        requests = []
        for text in texts.values():
            ids = loaded.text_prompt(text)[: windows * WINDOW]
            requests += [Request(ids[n : n + WINDOW], max_tokens=0, score_from=1) for n in range(0, len(ids), WINDOW)]
        return [score.logprob for result in loaded.run(requests) for score in result.prompt_scores]


def run(models: list[str], options: argparse.Namespace) -> str:
    texts = {path.name: path.read_text(encoding="utf-8") for path in options.text or []} or default_texts()
    columns = []
    for model in models:
        folder = locate(model)
        ways = {"As stored": (folder, {})} | {f"`--quantize {q}`": (folder, {"quantize": q}) for q in ("int8", "int4")}
        for kind in options.kinds:
            gguf = gguf_of(folder, options.models / f"{model.rpartition('/')[2]}.{kind}.gguf", kind)
            ways |= {f"{kind}, {backend}": (gguf, {"backend": backend}) for backend in ("native", "llamacpp")}
        exact = logprobs(folder, texts, options.windows, backend="torch", device="cpu", dtype="float32")
        columns.append([f"{math.exp(-statistics.mean(exact)):.2f}, on {len(exact):,} tokens"])
        for path, settings in ways.values():
            scores = logprobs(path, texts, options.windows, device="cpu", **settings)
            losses = [wide - score for wide, score in zip(exact, scores, strict=True)]
            change, error = math.expm1(statistics.mean(losses)), statistics.stdev(losses) / len(losses) ** 0.5
            columns[-1].append(f"{100 * change:+.2f} ± {100 * error:.2f} %")
    return table(["Perplexity", *models], zip(["float32", *ways], *columns, strict=True))
