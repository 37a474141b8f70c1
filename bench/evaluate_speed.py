"""`papagan eval` against lm-eval's `hf` back end: the same choices, and the time each takes.

    python bench/evaluate_speed.py DATA xcopa_tr:5:40 kobest_copa:5:12

Each case is lm-eval's task name, shots and items. DATA holds tr-eval/ and ko/kobest/. Both sides run float32 on the CPU
and are timed from read items to scores, prompts and tokenising included. lm-eval gets the best of its batch sizes.
"""

import argparse
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import papagan
from papagan.checkpoint.locate import locate
from papagan_training.evaluate.settings import EvalSettings
from papagan_training.evaluate.tasks import build_tasks

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.evaluate import harness


def timed(function, *arguments):
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def our_task(data, name, shots, limit):
    family, _, part = name.partition("_")
    settings = EvalSettings(
        models=["-"], tasks=[name if family == "kobest" else family], data=[str(data)], shots=[shots], limit=limit
    )
    [task] = build_tasks(settings)
    return replace(task, items=[item for item in task.items if item.group in ("", part)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="+", metavar="TASK:SHOTS:ITEMS")
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--same-shots", action="store_true", help="also time ours with one draw of shots")
    options = parser.parse_args()

    peer = harness.load_model(locate(options.model), 1)
    peer.model(torch.zeros(1, 64, dtype=torch.long))
    with papagan.load(options.model, device="cpu", dtype="float32", threads=torch.get_num_threads()) as model:
        model.score("warm " * 64)
        print(f"{options.model}, {torch.get_num_threads()} threads")
        for name, shots, limit in (case.split(":") for case in options.cases):
            shots, limit = int(shots), int(limit)
            theirs, seconds = None, {}
            their_task = harness.load_task(name, harness.hub_splits(options.data, name), shots)
            for size in options.batch_sizes:
                peer.batch_size_per_gpu = size
                their_task.set_fewshot_seed(1234)
                theirs, seconds[size] = timed(harness.score, peer, their_task, limit)
            task = our_task(options.data, name, shots, limit)
            outcome, ours = timed(task.run, model, lambda _: None)
            equal = sum(item["chosen"] == np.argmax(each) for item, each in zip(outcome.items, theirs, strict=True))
            gap = np.abs(np.array([item["logprobs"] for item in outcome.items]) - theirs).max()
            best = min(seconds, key=seconds.get)
            line = (
                f"{name}, {shots} shots: {equal} of {len(theirs)} choices equal, scores within {gap:.0e}, "
                f"{outcome.counts['shots_dropped']} shots dropped. "
                f"lm-eval {seconds[best]:.2f} s (batch {best}), ours {ours:.2f} s: {seconds[best] / ours:.1f}x"
            )
            if options.same_shots and shots:
                _, same = timed(replace(task, same_shots=True, seed=1).run, model, lambda _: None)
                line += f"; same shots {same:.2f} s"
            print(line, flush=True)


if __name__ == "__main__":
    main()
