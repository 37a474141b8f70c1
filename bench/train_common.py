"""What the training benchmarks share: timing our steps, timing transformers' `Trainer`, and running each apart."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise

WARM_UP = 2  # steps that are not timed


def time_ours(job):
    """The seconds and tokens of each step, with the plan that the loop chose."""
    from papagan_training.train.loop import plan_job
    from papagan_training.train.trainer import Trainer

    plan, world = plan_job(job)
    trainer = Trainer(job, plan, world)
    if not job.tuning:
        trainer.fill(job.first_weights(trainer.weights))
    seconds, tokens = [], []
    for number in range(1, job.steps + 1):
        started = time.perf_counter()
        tokens.append(trainer.step(number).tokens)
        world.sum(0)  # waits for the device
        seconds.append(time.perf_counter() - started)
    return seconds, tokens, plan


def time_trainer(model, rows, collate, batch, accumulation, precision):
    """The seconds of each step of `Trainer` over the rows in order, with its default fused AdamW and SDPA."""
    from torch.utils.data import SequentialSampler
    from transformers import Trainer, TrainerCallback, TrainingArguments

    marks = []

    class Clock(TrainerCallback):
        def on_step_end(self, *_, **__):
            marks.append(time.perf_counter())

        on_train_begin = on_step_end

    class InOrder(Trainer):
        def _get_train_sampler(self, *_):
            return SequentialSampler(rows)

    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=batch,
            gradient_accumulation_steps=accumulation,
            num_train_epochs=1,
            use_cpu=True,
            bf16=precision == "bfloat16",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        InOrder(model, arguments, train_dataset=rows, data_collator=collate, callbacks=[Clock()]).train()
    return [after - before for before, after in pairwise(marks)]


def precision(job):
    """The peer gets the number type that we would use."""
    import torch

    from papagan_training.train.plan import choose_dtype

    return str(choose_dtype(job, torch.device("cpu"))).removeprefix("torch.")


def speed(seconds, tokens):
    return sum(tokens[WARM_UP:]) / sum(seconds[WARM_UP:])


def compare(sides, rounds):
    """Run the calling script once for each side, by turns. Each has a process, as ours tunes the allocator."""
    speeds = {side: [] for side in sides}
    for _ in range(rounds):
        for side in sides:
            done = subprocess.run([sys.executable, *sys.argv, "--side", side], stdout=subprocess.PIPE, check=True)
            speeds[side].append(json.loads(done.stdout.splitlines()[-1]))
    ours = statistics.median(speeds[sides[0]])
    for side, found in speeds.items():
        middle = statistics.median(found)
        spread = f"{min(found):,.0f} to {max(found):,.0f}"
        print(f"{side:<14}{middle:>8,.0f} tokens/s ({spread})  ours {ours / middle:.2f}×")
