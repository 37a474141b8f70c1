"""Embeddings and reranking beside sentence-transformers, on texts of mixed lengths.

    python bench/embeddings.py TEXTS [--texts 128] [--runs 3] [--dtype auto] [--quantize int8] [--only embed|rerank]

TEXTS is any input that `papagan clean` reads. Each text is a seeded stretch of 4 to 128 of its words, evenly spread on
a log scale. Both sides get the same cores, and are timed from strings to arrays. sentence-transformers runs with its
defaults (float32, batches of 32 sorted by length), and again in bfloat16 where the processor has it.
"""

import argparse
import random
import time
from itertools import islice

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from tables import COMPARISON, alternate, comparison, table

from papagan.devices import has_bfloat16
from papagan.encoders import Encoder
from papagan.machine import usable_cores
from papagan.options import Options
from papagan_training.common.readers import expand_inputs, read_documents

MODELS = {
    "embed": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "rerank": "cross-encoder/ms-marco-MiniLM-L6-v2",
}
QUERY = "Türkiye'nin başkenti neresidir?"


def mixed_texts(source, count):
    words = [word for each in islice(read_documents(expand_inputs([source])), 500) for word in each.text.split()]
    rng = random.Random(0)
    starts = [rng.randrange(len(words) - 128) for _ in range(count)]
    return [" ".join(words[start : start + round(2 ** rng.uniform(2, 7))]) for start in starts]


def peer(task, path, dtype, texts):
    settings = {"device": "cpu", "model_kwargs": {"dtype": dtype}}
    if task == "embed":
        model = SentenceTransformer(str(path), **settings)
        return lambda: model.encode(texts, normalize_embeddings=True)
    model = CrossEncoder(str(path), **settings)
    return lambda: model.predict([(QUERY, text) for text in texts])


def agreement(task, found, expected):
    if task == "rerank":
        return f"largest gap {np.abs(found - expected).max():.3f} in scores that span {np.ptp(expected):.1f}"
    return f"lowest cosine {((found * expected).sum(1) / np.linalg.norm(found, axis=1)).min():.5f}"


def measure(task, texts, options, runs):
    with Encoder(MODELS[task], options) as encoder:
        call = (
            encoder.embed
            if task == "embed"
            else lambda texts, truncate: encoder.rerank(QUERY, texts, truncate=truncate)
        )
        sides = {encoder.backend: lambda: call(texts, truncate=True).values}
        for dtype in ["float32"] + ["bfloat16"] * has_bfloat16(torch.device("cpu")):
            sides[f"sentence-transformers, {dtype}"] = peer(task, encoder.path, dtype, texts)
        results = {}

        def speed(name):
            started = time.perf_counter()
            results[name] = sides[name]()
            return len(texts) / (time.perf_counter() - started)

        speeds = alternate([lambda name=name: speed(name) for name in sides], runs + 1)
        ours, *theirs = (side[1:] for side in speeds)  # the first run warms up
        print(f"{MODELS[task]}: {call(texts, truncate=True).tokens / len(texts):.0f} tokens a text")
    for name, found in results.items():
        print(f"  {name}: {agreement(task, found, results['sentence-transformers, float32'])}")
    return [comparison(task, ours, name, each) for name, each in zip(list(sides)[1:], theirs, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", metavar="TEXTS")
    parser.add_argument("--texts", type=int, default=128)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--quantize")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--only", choices=MODELS)
    asked = parser.parse_args()
    torch.set_num_threads(usable_cores())
    texts, options = (
        mixed_texts(asked.source, asked.texts),
        Options(quantize=asked.quantize, dtype=asked.dtype, device="cpu"),
    )
    rows = [
        row for task in ([asked.only] if asked.only else MODELS) for row in measure(task, texts, options, asked.runs)
    ]
    print(f"\nTexts a second on {usable_cores()} cores, median (range):\n\n{table(COMPARISON, rows)}")


if __name__ == "__main__":
    main()
