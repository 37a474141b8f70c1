"""DPO's speed on the CPU, against TRL's DPOTrainer with peft.

    python bench/dpo.py MODEL CONVERSATIONS

Each conversation's last answer is chosen, and the next one's is rejected. Both sides take the same pairs in the same
order and precision, eight a step, with rank 16 on the attention layers and without recomputation. Padding is not
counted as tokens. `trl-N` takes N pairs at a time.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

from train_common import WARM_UP, compare, lora_model, precision, speed, time_ours, time_trainer

from papagan_training.train.conversations import Skipped, read_conversations
from papagan_training.train.dpo import dpo_job
from papagan_training.train.settings import DpoSettings


def make_job(options, folder):
    conversations = [each.messages for each, _ in islice(read_conversations(options.data, Skipped()), 200)]
    rows = [
        {
            "prompt": [{"role": message.role, "content": message.content} for message in messages[:-1]],
            "chosen": messages[-1].content,
            "rejected": following[-1].content,
        }
        for messages, following in pairwise(conversations)
    ]
    (folder / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    job = dpo_job(options.model, [folder / "pairs.jsonl"], DpoSettings(device="cpu"))
    return replace(job, steps=WARM_UP + options.steps)


def trl_speed(job, batch):
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    class Encoded(DPOTrainer):
        def _prepare_dataset(self, dataset, *_):
            return dataset

    steps = [[job.objective.lessons[row] for row in job.objective.rows_of_step(n + 1)] for n in range(job.steps)]
    rows = []
    for chosen, rejected in (pair.examples for pairs in steps for pair in pairs):
        start = chosen.prompt_length
        parts = {
            "prompt_ids": chosen.ids[:start],
            "chosen_ids": chosen.ids[start:],
            "rejected_ids": rejected.ids[start:],
        }
        rows.append({name: ids.tolist() for name, ids in parts.items()})
    data, kinds = Dataset.from_list(rows), (Encoded, DPOConfig)
    seconds = time_trainer(lora_model(job), data, None, batch, 8 // batch, precision(job), kinds)
    return speed(seconds, [sum(each.size for pair in pairs for each in pair.examples) for pairs in steps])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=10, help="timed steps")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--peers", default="trl-8,trl-1")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side is None:
        return compare(["papagan", *options.peers.split(",")], options.rounds)
    with tempfile.TemporaryDirectory() as folder:
        job = make_job(options, Path(folder))
    if options.side == "papagan":
        print(speed(*time_ours(job)[:2]))
    else:
        print(trl_speed(job, int(options.side.removeprefix("trl-"))))


if __name__ == "__main__":
    main()
