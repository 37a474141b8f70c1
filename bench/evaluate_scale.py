"""`papagan eval` at a usual size and at ten times that: processor seconds, and how many of them are not the model's.

    python bench/evaluate_scale.py DATA [MODEL]

DATA holds tr-eval/, tr-sft/mkqa.csv and tr-text/. One thread is used, and loading the model is not timed.
"""

import argparse
import resource
import time
from pathlib import Path

import papagan
from papagan_training.evaluate.settings import EvalSettings
from papagan_training.evaluate.tasks import build_tasks


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", nargs="?", default="mini")
    options = parser.parse_args()
    text = str(options.data / "tr-text/wikipedia-paragraphs.jsonl.xz")
    cases = {"turblimp": 25, "exams": 90, "perplexity": 100, str(options.data / "tr-sft/mkqa.csv"): 100}
    with papagan.load(options.model, device="cpu", threads=1) as model:
        model.complete("Bugün", max_tokens=8)
        for name, usual in cases.items():
            for limit in (usual, 10 * usual):
                settings = EvalSettings(models=["-"], tasks=[name], data=[str(options.data)], text=[text], limit=limit)
                # The engine has a thread of its own, so this thread's time is that of reading, prompts and scores.
                started, own = time.process_time(), time.thread_time()
                [task] = build_tasks(settings)
                items = len(task.run(model, lambda _: None).items)
                print(
                    f"{Path(name).name}, {items:,} items: {time.process_time() - started:.1f} s, "
                    f"{time.thread_time() - own:.1f} s outside the engine, "
                    f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
