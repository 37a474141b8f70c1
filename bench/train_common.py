"""What the training benchmarks share: timing our steps, timing transformers' `Trainer`, and running each apart."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL reports every trainer that is made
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


def time_trainer(model, rows, collate, batch, accumulation, precision, kinds=None):
    """The seconds of each step of `Trainer` over the rows in order, with its default fused AdamW and SDPA."""
    from torch.utils.data import SequentialSampler
    from transformers import Trainer, TrainerCallback, TrainingArguments

    trainer_kind, arguments_kind = kinds or (Trainer, TrainingArguments)
    marks = []

    class Clock(TrainerCallback):
        def on_step_end(self, *_, **__):
            marks.append(time.perf_counter())

        on_train_begin = on_step_end

    class InOrder(trainer_kind):
        def _get_train_sampler(self, *_):
            return SequentialSampler(rows)

    with tempfile.TemporaryDirectory() as folder:
        arguments = arguments_kind(
            folder,
            per_device_train_batch_size=batch,
            gradient_accumulation_steps=accumulation,
            num_train_epochs=1,
            use_cpu=True,
            gradient_checkpointing=False,
            bf16=precision == "bfloat16",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        InOrder(model, args=arguments, train_dataset=rows, data_collator=collate, callbacks=[Clock()]).train()
    return [after - before for before, after in pairwise(marks)]


def lora_model(job):
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_pretrained(job.start, dtype=torch.float32, use_cache=False)
    neox = job.config.family == "gpt_neox"
    targets = ["query_key_value", "dense"] if neox else ["q_proj", "k_proj", "v_proj", "o_proj"]
    return get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules=targets))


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
