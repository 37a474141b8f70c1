"""How well `papagan sft` learns a FAQ with no options.

    python bench/faq.py MODEL bench/faq/library.csv [SETTING...]

The sheets are model-written. Their third column rewords each question, and training never reads it. An answer counts
if it is the sheet's, word for word, with the tuned model's own sampling defaults.
"""

import csv
import logging
import sys
import tempfile
import time
from pathlib import Path

import papagan
from papagan_training.train.settings import SftSettings, load_settings
from papagan_training.train.sft import sft


def main(model, sheet, *settings):
    logging.basicConfig(format="%(message)s")
    logging.getLogger("papagan_training").setLevel(logging.INFO)
    with Path(sheet).open(encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter=";"))[1:]
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        result = sft(model, [sheet], Path(folder), load_settings(SftSettings, None, settings))
        seconds = time.process_time() - started
        with papagan.load(result.model) as tuned:
            answers = tuned.run([tuned.request(tuned.chat_prompt(row[2]), max_tokens=80) for row in rows])
    wrong = [(row[2], each.text) for row, each in zip(rows, answers, strict=True) if each.text.strip() != row[1]]
    for question, answer in wrong:
        print(f"Wrong: {question} -> {answer}")
    for each in result.comparison["general"]["answers"]:
        if not each["right"]:
            print(f"Wrong: {each['question']} -> {each['after']!r}, and before {each['before']!r}")
    for kind, counts in result.comparison.items():
        print(f"{kind}: {counts['before']} before and {counts['after']} after, of {counts['asked']}")
    print(f"reworded: {len(rows) - len(wrong)} of {len(rows)}")
    print(f"{result.steps} steps, {seconds:.0f} core-seconds")
    return result


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
