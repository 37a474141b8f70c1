"""What `papagan tokenizer extend` saves in tokens, and bits per character before and after a short run.

    python bench/tokenizer_extend.py DATA [--model HuggingFaceTB/SmolLM2-135M] [--add 5000] [--steps 200]

DATA holds tr-text/ and langid/. The Turkish that is scored, as in bench/tokenizer.py, is never trained on.
A fifth of the run is text that the original model writes.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from tokenizer import LEFT_OUT, PAPAGAN, UNSEEN, measure

from papagan import load
from papagan_training.common.sources import read_texts
from papagan_training.shards.reader import Shards

SCORED_CHARACTERS = 8000  # of each source
OWN_SHARE = 0.2  # of the tokens in the run
RUN = ("context=256", "batch_tokens=1024", "optimizer.name=adamw", "optimizer.lr=3e-4", "schedule.warmup=0.1")


def papagan(*arguments):
    subprocess.run([*PAPAGAN, *map(str, arguments)], check=True)


def write_rows(path, texts):
    rows = [json.dumps({"source": source, "text": text}) + "\n" for source, text in texts]
    path.write_text("".join(rows), encoding="utf-8")
    return path


def own_text(model, tokens):
    """Documents sampled from the model as it is: the nearest thing to its training text."""
    with load(model) as original:
        options = {"max_tokens": 256, "temperature": 0.9, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
        start = [original.tokenizer.eos_id]
        results = original.run([original.request(start, seed=seed, **options) for seed in range(tokens // 200)])
    return [("own", result.text) for result in results]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--add", type=int, default=5000)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--keep", type=Path, help="a folder for the models")
    options = parser.parse_args()
    files = sorted((options.data / "tr-text").iterdir())
    unseen = [path for path in files if path.name.startswith(UNSEEN)]
    seen = [path for path in files if not path.name.startswith(UNSEEN + LEFT_OUT)]
    lines = (options.data / "langid" / "ntrex-7-languages.jsonl").read_text("utf-8").splitlines()
    english = " ".join(row["text"] for row in map(json.loads, lines) if row["lang"] == "en")

    with tempfile.TemporaryDirectory() as scratch:
        work = options.keep or Path(scratch)
        extended, shards, run = work / "extended", work / "shards", work / "run"
        _, seconds, peak = measure("tokenizer", "extend", options.model, *seen, "--add", options.add, "--out", extended)
        print(f"extend: {seconds:.1f} s, {peak:.0f} MB", flush=True)
        texts = [*unseen, write_rows(work / "english.jsonl", [("english", english)])]
        papagan("tokenizer", "compare", *texts, "-t", options.model, "-t", extended, "--by-source")

        own = write_rows(work / "own.jsonl", own_text(options.model, int(OWN_SHARE * options.steps * 1024)))
        papagan("pack", *seen, own, "--tokenizer", extended, "--out", shards)
        settings = [*RUN, f"steps={options.steps}", f"validation.every={options.steps // 2}", "validation_tokens=1024"]
        sizes = {name: source.train.tokens for name, source in Shards(shards).manifest.sources.items()}
        settings.append(f"weights.own={OWN_SHARE / (1 - OWN_SHARE) * (sum(sizes.values()) / sizes['own'] - 1):.1f}")
        papagan("pretrain", shards, "--init", extended, "--out", run, *(f"--set={each}" for each in settings))

        joined = [
            (path.name.partition(".")[0], "\n".join(t for _, t in read_texts([path], None, "utf-8"))) for path in texts
        ]
        scored = write_rows(work / "scored.jsonl", [(source, text[:SCORED_CHARACTERS]) for source, text in joined])
        task = ("--task", "perplexity", "--text", scored, "--max-context", 256, "--details")
        papagan("eval", options.model, extended, run / "model", *task)


if __name__ == "__main__":
    main()
