"""The cases of test_distributed.py. Under torchrun this file runs them all, as a launch costs more than a case."""

import logging
import os
import shutil
import signal
import sys
from pathlib import Path

from papagan.errors import PapaganError
from papagan_training.common.settings import merge
from papagan_training.train import loop, report, saving
from papagan_training.train.dpo import dpo
from papagan_training.train.pretrain import pretrain
from papagan_training.train.settings import DpoSettings, SftSettings
from papagan_training.train.sft import sft
from tests.train.common import small

MODELS = {
    "tied": {"model": {"kv_heads": 2}, "optimizer": {"name": "adamw"}},
    "untied": {"model": {"family": "gpt_neox", "pad_vocabulary_to": 3}, "optimizer": {"name": "muon"}},
    "qwen3": {"optimizer": {"name": "muon"}},
    "bfloat16": {"precision": "bfloat16", "activation_checkpointing": True},
}
LAYOUTS = {
    "fsdp": {},
    "pipeline": {"pipeline": 2},
    "tensor": {"tensor": 2},
    "replicas": {"replicas": 2},
    "both": {"pipeline": 2, "tensor": 2},
    "deep": {"pipeline": 4},
}
CASES = [
    *((model, layout) for model in ("tied", "untied") for layout in ("fsdp", "pipeline", "tensor")),
    *(("tied", "replicas"), ("qwen3", "both"), ("qwen3", "deep"), ("bfloat16", "pipeline")),
]
# A run is stopped on the first layout and resumed on the second.
MOVES = [("tied", "pipeline", "tensor")]
TUNING = SftSettings(epochs=1, compare=False, batch_size=6, micro_batch_tokens=40, device="cpu", precision="float32")
FAQ = TUNING.model_copy(update={"reword": True, "keep_skills": 1, "micro_batch_tokens": 400})
PAIRS = DpoSettings(epochs=1, batch_size=6, micro_batch_tokens=80, device="cpu", precision="float32")


def settings(folder, model, layout="fsdp"):
    common = {"steps": 3, "validation": {"every": 3}, "validation_tokens": 160, "optimizer": {"lr": 2e-3}}
    changes = merge(common, MODELS[model]) | {"parallel": LAYOUTS[layout]}
    changes["micro_batch_tokens"] = {"fsdp": 32, "pipeline": 64, "deep": 64}.get(layout, 128)
    if model == "qwen3":
        return small(**changes).model_copy(update={"init": str(folder / "qwen3-base"), "model": type(small().model)()})
    return small(**changes)


def stop_one_process():
    """SIGTERM reaches one process only, in the next step; the others must learn of it."""
    plain = loop._step

    def signalled(trainer, plan, state):
        loop._step = plain
        if trainer.world.rank == trainer.world.size - 1:
            os.kill(os.getpid(), signal.SIGTERM)
        return plain(trainer, plan, state)

    loop._step = signalled


def fill_one_disk(folder, shards):
    def full(*_):
        raise OSError(28, "No space left on device")

    plain = saving.write_shard
    saving.write_shard = full if os.environ["RANK"] == "1" else plain
    try:
        pretrain(shards, folder / "full-disk", settings(folder, "tied"))
    except PapaganError as error:
        (folder / f"error-{os.environ['RANK']}").write_text(str(error), encoding="utf-8")
    saving.write_shard = plain


def main(folder, shards):
    logging.basicConfig(level=logging.WARNING)
    loop.plot_curves = report.plot_curves = lambda run: None
    for model, layout in CASES:
        pretrain(shards, folder / f"{model}-{layout}", settings(folder, model, layout))
    for model, first, second in MOVES:
        run = folder / f"{model}-moved"
        stop_one_process()
        try:
            pretrain(shards, run, settings(folder, model, first))
        except loop.Interrupted:
            if os.environ["RANK"] == "0":
                shutil.copytree(run, folder / f"{model}-stopped")
        pretrain(shards, run, settings(folder, model, second))
    sft(str(folder / "neox-base"), [str(folder / "chat.jsonl")], folder / "sft-fsdp", TUNING)
    sft(str(folder / "neox-base"), [str(folder / "chat.jsonl")], folder / "faq-fsdp", FAQ)
    dpo(str(folder / "sft-fsdp/model"), [str(folder / "chat.jsonl")], folder / "dpo-fsdp", PAIRS)
    fill_one_disk(folder, shards)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
