"""A run's folder through its life: saving, resuming, failing and ending."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from papagan.checkpoint.folder import load_model
from papagan.errors import PapaganError
from papagan.tokenizer import load_tokenizer
from papagan_training.common.checkpoints import best_checkpoint, checkpoint_source, list_checkpoints
from papagan_training.shards.writer import write_shards
from papagan_training.train import loop
from papagan_training.train.pretrain import pretrain, pretrain_job
from papagan_training.train.run_folder import claim
from papagan_training.train.settings import PretrainSettings
from papagan_training.train.trainer import Trainer
from tests import tiny
from tests.train.common import assert_same_run, column, small, weights


@pytest.fixture(scope="module")
def finished(tmp_path_factory, shards):
    run = tmp_path_factory.mktemp("finished")
    pretrain(shards, run, small())
    return run


@pytest.fixture
def before_step(monkeypatch):
    """Do something to the trainer, once, just before a step."""
    actions, plain = {}, Trainer.step

    def step(self, number):
        actions.pop(number, lambda trainer: None)(self)
        return plain(self, number)

    monkeypatch.setattr(Trainer, "step", step)
    return actions


def terminate(_):
    os.kill(os.getpid(), signal.SIGTERM)


def steps(run):
    return [checkpoint.step for checkpoint in list_checkpoints(run)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_model_and_each_checkpoint_open_in_transformers(finished):
    ids = torch.tensor([[1, 300, 301, 302]])
    for folder in (finished / "model", list_checkpoints(finished)[0].path):
        ours = load_model(folder)
        torch.testing.assert_close(AutoModelForCausalLM.from_pretrained(folder)(ids).logits, ours.logits(ours(ids)))
    source = checkpoint_source(finished)
    torch.testing.assert_close(dict(source.weights()), load_model(finished / "model").state_dict(), atol=0, rtol=0)
    assert (source.config.context, source.assets.template) == (32, None)


def test_whoever_may_read_a_config_may_read_its_weights(finished):
    modes = {path.stat().st_mode for path in finished.rglob("*.safetensors")}
    assert modes == {(finished / "model/config.json").stat().st_mode}


def test_kill_9_at_any_moment_changes_no_bit(shards, tmp_path):
    command = [sys.executable, "-m", "tests.train.crashes", shards, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("-9") > 15
    for draft in (".step-0000002.partial", ".step-0000004.", ".model."):
        assert draft in done.stdout
    assert_same_run(tmp_path / "killed", tmp_path / "whole")
    assert steps(tmp_path / "killed") == [4] and not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize(
    "changes", [{"optimizer": {"name": "adamw"}, "model": {"family": "gpt_neox"}}, {"precision": "float16"}]
)
def test_sigterm_saves_first(shards, tmp_path, before_step, changes):
    pretrain(shards, tmp_path / "whole", small(**changes))
    before_step[2] = terminate
    with pytest.raises(loop.Interrupted, match="saved at step 2") as stop:
        pretrain(shards, tmp_path / "run", small(**changes))
    assert (stop.value.exit_code, steps(tmp_path / "run")) == (143, [2])
    pretrain(shards, tmp_path / "run", small(**changes))
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_the_loss_scale_and_the_best_reading_outlive_a_stop(shards, tmp_path, before_step, monkeypatch):
    readings = iter([1.0, 2.0, 2.0])
    measures = ("validation_loss", "perplexity", "bits_per_character")
    monkeypatch.setattr(Trainer, "validate", lambda _: dict.fromkeys(measures, next(readings)))
    settings = small(precision="float16", validation={"every": 1, "patience": 2})
    before_step.update({1: lambda trainer: setattr(trainer, "loss_scale", 8.0), 2: terminate})
    with pytest.raises(loop.Interrupted):
        pretrain(shards, tmp_path, settings)
    result = pretrain(shards, tmp_path, settings)
    assert (result.best_step, result.steps, list_checkpoints(tmp_path)[-1].state["loss_scale"]) == (1, 3, 8.0)


def test_a_damaged_checkpoint_is_passed_over_and_kept(shards, finished, tmp_path, before_step):
    before_step[5] = terminate
    with pytest.raises(loop.Interrupted):
        pretrain(shards, tmp_path, small())
    os.truncate(next(list_checkpoints(tmp_path)[-1].path.glob("optimizer-*")), 100)
    pretrain(shards, tmp_path, small(checkpoints={"every": 1}))
    assert_same_run(tmp_path, finished)
    assert (tmp_path / "checkpoints" / "damaged-1-step-0000005").is_dir()


def test_a_loss_that_is_not_finite_leaves_the_last_checkpoint(shards, tmp_path, before_step):
    before_step[5] = lambda trainer: trainer.weights["norm.weight"].data.fill_(torch.nan)
    with pytest.raises(PapaganError, match=r"not a finite number at step 5.*step-0000004, is intact"):
        pretrain(shards, tmp_path, small(checkpoints={"every": 1, "keep": 1}))
    assert all(weight.isfinite().all() for weight in load_model(list_checkpoints(tmp_path)[-1].path).parameters())
    assert not (tmp_path / "model").exists()


def test_a_compiler_that_fails_is_an_error_with_a_way_out(shards, tmp_path, monkeypatch):
    def absent(*_):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=absent))
    with pytest.raises(PapaganError, match=r"(?s)Failed to find C compiler.*--set compile=false"):
        pretrain(shards, tmp_path, small(compile=True))


def test_a_full_disk_leaves_the_last_checkpoint_and_the_run_goes_on_later(shards, finished, tmp_path, before_step):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    before_step[4] = lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(PapaganError, match=r"too large.*step-0000003, is intact"):
            pretrain(shards, tmp_path, small(checkpoints={"keep": 1}))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step-0000003"]
    pretrain(shards, tmp_path, small())
    assert_same_run(tmp_path, finished)


def test_overfitting_stops_the_run_and_the_best_is_exported(tmp_path, tiny_tokenizer):
    documents = [("few", text) for text in tiny.sentences(24)]
    write_shards(tmp_path / "shards", load_tokenizer(tiny_tokenizer), documents, validation=0.3)
    given = {"steps": 400, "batch_tokens": 128, "optimizer": {"lr": 0.02}, "validation": {"every": 4, "margin": 0.1}}
    run = tmp_path / "run"
    result = pretrain(tmp_path / "shards", run, small(**given, checkpoints={"keep": 1}))
    readings = column(run, "validation_loss")
    assert "stayed more than 0.1 above its best" in result.stopped and result.steps < 100
    assert min(readings[-3:]) > result.validation_loss + 0.1 >= readings[-4]
    assert result.validation_loss == min(readings) and steps(run) == [result.best_step, result.steps]
    torch.testing.assert_close(
        load_model(run / "model").state_dict(), load_model(best_checkpoint(run).path).state_dict()
    )


def test_checkpoints_are_saved_by_time(shards, tmp_path):
    pretrain(shards, tmp_path, small(checkpoints={"minutes": 1e-9, "keep": 4}))
    assert steps(tmp_path) == [3, 4, 5, 6]


def test_a_finished_run_is_not_trained_again(shards, finished, tmp_path, before_step):
    run = shutil.copytree(finished, tmp_path / "run")
    before_step.update(dict.fromkeys(range(1, 7), pytest.fail))
    first = pretrain(shards, run, small(micro_batch_tokens=32))
    shutil.rmtree(run / "model")
    assert pretrain(shards, run, small()) == first
    assert_same_run(run, finished)


@pytest.mark.parametrize(
    ("changes", "named"),
    [({"steps": 9}, "steps was 6, not 9"), ({"seed": 1}, "seed"), ({"model": {"layers": 3}}, "model.layers was 2")],
)
def test_another_run_s_folder_is_refused(shards, finished, changes, named):
    before = contents(finished)
    with pytest.raises(PapaganError, match=f"different run.*{named}"):
        pretrain(shards, finished, small(**changes))
    assert contents(finished) == before


def test_other_folders_that_are_refused(shards, finished, tmp_path, tiny_tokenizer):
    write_shards(tmp_path / "other", load_tokenizer(tiny_tokenizer), [("words", t) for t in tiny.sentences(300, 9)])
    with pytest.raises(PapaganError, match=r"different run.*shards"):
        pretrain(tmp_path / "other", finished, small())
    with pytest.raises(PapaganError, match="not a training run, and holds other"):
        pretrain(shards, tmp_path, small())
    with claim(tmp_path / "busy", pretrain_job(shards, small())), pytest.raises(PapaganError, match="is working in"):
        pretrain(shards, tmp_path / "busy", small())
    newer = shutil.copytree(finished, tmp_path / "newer")
    for path in (best_checkpoint(newer).path / "checkpoint.json", newer / "run.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"format": 2}), encoding="utf-8")
    with pytest.raises(PapaganError, match="format 2, from a newer"):
        pretrain(shards, newer, small())
    with pytest.raises(PapaganError, match="format 2, from a newer"):
        checkpoint_source(newer)


def test_a_run_s_length_can_change_until_its_decay_begins(shards, finished, tmp_path, before_step):
    before_step[2] = terminate
    with pytest.raises(loop.Interrupted):
        pretrain(shards, tmp_path, small(steps=5000, schedule={"warmup": 1}))
    with pytest.raises(PapaganError, match="different run"):
        pretrain(shards, tmp_path, small(steps=2, schedule={"warmup": 1}))
    pretrain(shards, tmp_path, small(schedule={"warmup": 1}))
    assert_same_run(tmp_path, finished)


def test_init_goes_on_from_a_model_with_its_own_tokenizer(shards, finished, tmp_path):
    given = {
        "init": str(finished / "model"),
        "batch_tokens": 256,
        "steps": 2,
        "validation_tokens": 320,
        "device": "cpu",
    }
    pretrain(shards, tmp_path / "more", PretrainSettings(**given, precision="float32"))
    assert column(tmp_path / "more", "validation_loss")[0] == column(finished, "validation_loss")[-1]
    ruined = pretrain(shards, tmp_path / "ruined", PretrainSettings(**given, optimizer={"lr": 3}))
    assert ruined.best_step == 0
    torch.testing.assert_close(weights(tmp_path / "ruined"), weights(finished), atol=0, rtol=0)
    assert weights(tmp_path / "more").keys() == weights(finished).keys()
    with pytest.raises(PapaganError, match=r"model\.width is 64, but .* has 32"):
        pretrain_job(shards, PretrainSettings(**given, model={"width": 64}))
    foreign = tiny.write_model(tmp_path / "foreign", tiny.write_tokenizer(tmp_path / "tokenizer", vocab_size=500))
    with pytest.raises(PapaganError, match="another tokenizer"):
        pretrain_job(shards, PretrainSettings(init=str(foreign)))


def test_tensorboard_gets_the_metrics(shards, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    pretrain(shards, tmp_path, small(tensorboard=True))
    scalars = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [scalar.value for scalar in scalars] == pytest.approx(column(tmp_path, "loss"))
