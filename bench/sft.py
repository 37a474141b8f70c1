"""LoRA speed on the CPU, against transformers' Trainer with peft.

    python bench/sft.py MODEL DATA...

Both take the same conversations in the same order and precision, eight a step, with rank 16 on the attention layers.
Padding is not counted as tokens. `trainer-N` takes N conversations at a time, padded to the longest of them.
"""

import argparse
from dataclasses import replace

import torch
from torch.nn.utils.rnn import pad_sequence
from train_common import WARM_UP, compare, lora_model, precision, speed, time_ours, time_trainer

from papagan_training.train.loss import IGNORED
from papagan_training.train.settings import SftSettings
from papagan_training.train.sft import sft_job


def conversations(job, number):
    """A step's rows for transformers, which shifts the labels itself."""
    rows = []
    for row in job.objective.rows_of_step(number):
        for ids, weights, _ in job.objective.lessons[row].examples:
            ids = torch.from_numpy(ids).long()
            rows.append({"input_ids": ids, "labels": ids.masked_fill(torch.from_numpy(weights == 0), IGNORED)})
    return rows


def collate(rows):
    ids = [row["input_ids"] for row in rows]
    return {
        "input_ids": pad_sequence(ids, batch_first=True),
        "attention_mask": pad_sequence([torch.ones_like(each) for each in ids], batch_first=True),
        "labels": pad_sequence([row["labels"] for row in rows], batch_first=True, padding_value=IGNORED),
    }


def trainer_speed(job, batch):
    steps = [conversations(job, number) for number in range(1, job.steps + 1)]
    seconds = time_trainer(
        lora_model(job), [row for rows in steps for row in rows], collate, batch, 8 // batch, precision(job)
    )
    return speed(seconds, [sum(len(row["labels"]) - 1 for row in rows) for rows in steps])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", nargs="+")
    parser.add_argument("--steps", type=int, default=10, help="timed steps")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--peers", default="trainer-8,trainer-1")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side is None:
        return compare(["papagan", *options.peers.split(",")], options.rounds)
    plain = {"epochs": 1, "keep_skills": 0, "compare": False, "lora": {"targets": ["q", "k", "v", "o"]}}
    job = sft_job(options.model, options.data, SftSettings(device="cpu", **plain))
    job = replace(job, steps=WARM_UP + options.steps)
    if options.side == "papagan":
        print(speed(*time_ours(job)[:2]))
    else:
        print(trainer_speed(job, int(options.side.removeprefix("trainer-"))))


if __name__ == "__main__":
    main()
