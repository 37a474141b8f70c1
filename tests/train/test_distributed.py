"""Four processes on gloo against one."""

import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from papagan.errors import PapaganError
from papagan_training.common.checkpoints import list_checkpoints
from papagan_training.train.dpo import dpo
from papagan_training.train.layout import data_processes
from papagan_training.train.loop import Interrupted
from papagan_training.train.pretrain import pretrain
from papagan_training.train.settings import Parallel
from papagan_training.train.sft import sft
from papagan_training.train.world import World
from tests import tiny
from tests.train import layouts
from tests.train.common import assert_same_run, column, small, write_rows

# One launch serves every test here, so with xdist they belong on one worker.
pytestmark = pytest.mark.xdist_group("gloo")


@pytest.fixture(scope="module")
def runs(tmp_path_factory, shards, tiny_tokenizer):
    folder = tmp_path_factory.mktemp("layouts")
    qwen3 = replace(tiny.LLAMA, family="qwen3", qk_norm=True, layers=4, width=32, mlp_width=64)
    tiny.write_model(folder / "qwen3-base", tiny_tokenizer, qwen3, chat=False)
    tiny.write_model(folder / "neox-base", tiny_tokenizer, tiny.NEOX, chat=False)
    pairs = zip(tiny.sentences(14, 1), tiny.sentences(14, 2), strict=True)
    write_rows(
        folder / "chat.jsonl",
        [{"soru": question, "cevap": answer, "chosen": answer, "rejected": question} for question, answer in pairs],
    )
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=4", "--master-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [sys.executable, *launch, "-m", "tests.train.layouts", folder, shards],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr[-8000:]
    for model in layouts.MODELS:
        pretrain(shards, folder / model, layouts.settings(folder, model))
    return folder


@pytest.mark.parametrize(("model", "layout"), layouts.CASES)
def test_a_layout_matches_one_process(runs, model, layout):
    assert_same_run(runs / f"{model}-{layout}", runs / model, 2e-2 if model == "bfloat16" else 2e-5)
    assert len(column(runs / model, "loss")) == 3


@pytest.mark.parametrize("model", [model for model, *_ in layouts.MOVES])
def test_a_checkpoint_resumes_on_another_layout_and_on_one_process(runs, shards, model):
    assert_same_run(runs / f"{model}-moved", runs / model, 2e-5)
    assert [checkpoint.step for checkpoint in list_checkpoints(runs / f"{model}-stopped")] == [1]
    pretrain(shards, runs / f"{model}-stopped", layouts.settings(runs, model))
    assert_same_run(runs / f"{model}-stopped", runs / model, 2e-5)


def test_lora_under_fsdp_matches_one_process(runs):
    """The last step has two rows for four processes."""
    sft(str(runs / "neox-base"), [str(runs / "chat.jsonl")], runs / "sft", layouts.TUNING)
    assert_same_run(runs / "sft-fsdp", runs / "sft", 1e-4)
    sft(str(runs / "neox-base"), [str(runs / "chat.jsonl")], runs / "faq", layouts.FAQ)
    assert_same_run(runs / "faq-fsdp", runs / "faq", 1e-3)
    dpo(str(runs / "sft-fsdp/model"), [str(runs / "chat.jsonl")], runs / "dpo", layouts.PAIRS)
    assert_same_run(runs / "dpo-fsdp", runs / "dpo", 1e-3)


def test_a_process_that_fails_alone_does_not_wait_for_the_others_at_exit(monkeypatch):
    closings = []
    monkeypatch.setattr("atexit.unregister", closings.append)
    world = World(torch.device("cpu"), 0, 2)
    for error in (Interrupted(1, 15), MemoryError()):
        with pytest.raises(type(error)), world.leaving_at_once(unless=Interrupted):
            raise error
    assert closings == [torch.distributed.destroy_process_group]


def test_one_full_disk_stops_every_process(runs):
    errors = [(runs / f"error-{rank}").read_text(encoding="utf-8") for rank in range(4)]
    assert ["No space left" in error for error in errors] == [False, True, False, False]
    assert not any((runs / "full-disk" / "checkpoints").iterdir())


@pytest.mark.parametrize(
    ("parallel", "processes", "message"),
    [({"pipeline": 2}, 3, "multiple of 2"), ({"pipeline": 4}, 4, "2 layers"), ({"tensor": 4}, 4, "key heads")],
)
def test_an_impossible_layout_is_refused(parallel, processes, message):
    with pytest.raises(PapaganError, match=message):
        data_processes(Parallel(**parallel), tiny.LLAMA, processes)


def test_a_layout_without_torchrun_is_refused(shards, tmp_path):
    with pytest.raises(PapaganError, match="torchrun"):
        pretrain(shards, tmp_path / "run", small(parallel={"tensor": 2}))
    assert not torch.distributed.is_initialized() and not (tmp_path / "run").exists()
