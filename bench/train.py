"""Pretraining speed, on random tokens.

    python bench/train.py          a small model on the CPU, against transformers' Trainer
    python bench/train.py --gpu    Papağan 1.3B at context 2048

Anything else is a setting of ours, such as optimizer.name=muon. `trainer-N` takes N sequences at a time.
"""

import argparse

import numpy as np
import torch
from train_common import WARM_UP, compare, precision, speed, time_ours, time_trainer

from papagan.formats.folder.config import to_hf
from papagan_training.train.job import Job
from papagan_training.train.objectives.text import TextObjective
from papagan_training.train.pretrain import new_config
from papagan_training.train.settings import PretrainSettings, load_settings


class RandomWindows:
    characters = 0  # so that it also serves as an empty validation split

    def __init__(self, config):
        self.config = config

    def __getitem__(self, number):
        return np.random.default_rng(number).integers(self.config.vocab_size, size=self.config.context + 1)


def make_job(options):
    given = ["device=cuda"] if options.gpu else ["device=cpu", "optimizer.name=adamw"]
    settings = load_settings(PretrainSettings, "papagan-1.3b" if options.gpu else None, given + options.settings)
    config = new_config(settings.model, 32_000 if options.gpu else 8000, settings.context or 1024)
    windows, steps = RandomWindows(config), WARM_UP + (options.steps or (20 if options.gpu else 4))
    data = TextObjective(windows, windows, config.context, settings.batch_tokens)
    return Job("pretrain", settings, config, None, data, steps, 3e-4, steps, {}, {}, parallel=settings.parallel)


def trainer_speed(job, batch):
    from transformers import AutoConfig, AutoModelForCausalLM

    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**to_hf(job.config), use_cache=False))
    windows, per_step = RandomWindows(job.config), job.settings.batch_tokens // job.config.context
    rows = [{"input_ids": torch.from_numpy(windows[n][:-1])} for n in range(job.steps * per_step)]

    def collate(some):
        ids = torch.stack([row["input_ids"] for row in some])
        return {"input_ids": ids, "labels": ids}

    seconds = time_trainer(model, rows, collate, batch, per_step // batch, precision(job))
    return speed(seconds, [job.settings.batch_tokens] * job.steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--steps", type=int, help="timed steps")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--peers", default="trainer-8,trainer-2")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.gpu:
        seconds, tokens, plan = time_ours(make_job(options))
        rate, memory = speed(seconds, tokens), torch.cuda.max_memory_reserved() / 1e9
        mfu = rate * plan.flops_per_token / plan.peak_flops
        print(
            f"{plan.device}: {rate:,.0f} tokens/s, MFU {mfu:.1%}, {memory:.1f} GB (estimated {plan.memory / 1e9:.1f})"
        )
    elif options.side == "papagan":
        print(speed(*time_ours(make_job(options))[:2]))
    elif options.side:
        print(trainer_speed(make_job(options), int(options.side.removeprefix("trainer-"))))
    else:
        compare(["papagan", *options.peers.split(",")], options.rounds)


if __name__ == "__main__":
    main()
