"""A 32,000-piece Turkish tokenizer on prose that it never saw, and the time and memory of `tokenizer train` and `pack`.

    python bench/tokenizer.py DATA [--against cl100k o200k]

DATA holds tr-text/ and tr-scale/. The statutes are left out, and so is Common Voice, which quotes the novel.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

UNSEEN = ("news-ntrex", "novel", "wikipedia-articles")
LEFT_OUT = ("laws", "common-voice")
PAPAGAN = [sys.executable, "-m", "papagan"]


def measure(*arguments):
    """The command's JSON report, its seconds and its peak megabytes."""
    started = time.perf_counter()
    with subprocess.Popen([*PAPAGAN, *map(str, arguments), "--json"], stdout=subprocess.PIPE) as process:
        report = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return report, time.perf_counter() - started, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--against", nargs="*", default=[])
    options = parser.parse_args()
    files = sorted((options.data / "tr-text").iterdir())
    unseen = [path for path in files if path.name.startswith(UNSEEN)]
    seen = [path for path in files if not path.name.startswith(UNSEEN + LEFT_OUT)]

    with tempfile.TemporaryDirectory() as scratch:
        tokenizer = Path(scratch) / "tokenizer"
        report, seconds, peak = measure("tokenizer", "train", *seen, "--out", tokenizer)
        used = sum(source["used"] for source in report["sources"].values())
        print(f"train: {used / 1e6:.1f} M characters in {seconds:.1f} s, {peak:.0f} MB")

        manifest, seconds, peak = measure(
            "pack", options.data / "tr-scale", "--tokenizer", tokenizer, "--out", Path(scratch) / "shards"
        )
        streams = [source[split] for source in manifest["sources"].values() for split in ("train", "validation")]
        characters = sum(stream["characters"] for stream in streams)
        tokens = sum(shard["tokens"] for stream in streams for shard in stream["shards"])
        print(
            f"pack: {characters / 1e6:.1f} M characters, {tokens / 1e6:.1f} M tokens in {seconds:.1f} s, {peak:.0f} MB",
            flush=True,
        )
        names = [f"--tokenizer={name}" for name in (tokenizer, *options.against)]
        subprocess.run([*PAPAGAN, "tokenizer", "compare", *unseen, *names, "--by-source"], check=True)


if __name__ == "__main__":
    main()
