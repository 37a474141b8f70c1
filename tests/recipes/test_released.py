"""Shards, checkpoints and a recipe's run as commit 42c40d3 wrote them.

`pretraining` and `tuning` were stopped after two steps. losses.json is from the same runs, unbroken.
"""

import json
import tarfile
from pathlib import Path

import pytest

from papagan_training.common.checkpoints import checkpoint_source
from papagan_training.recipes.run import look_ahead, run_recipe
from papagan_training.recipes.settings import load_recipe
from papagan_training.train.pretrain import pretrain
from papagan_training.train.settings import PretrainSettings, SftSettings
from papagan_training.train.sft import sft
from tests.recipes.common import ran
from tests.train.common import column

EXACT = {"device": "cpu", "precision": "float32"}


@pytest.fixture
def losses(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "released/training/runs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("papagan_training.train.loop.plot_curves", lambda run: None)
    return json.loads(Path("losses.json").read_bytes())


def test_pretraining_goes_on_from_its_checkpoint_and_shards(losses):
    shape = {"layers": 1, "width": 16, "heads": 2, "mlp_width": 16}
    settings = PretrainSettings(**EXACT, model=shape, context=32, batch_tokens=128, steps=4, validation={"every": 4})
    assert checkpoint_source(Path("pretraining")).config.width == 16
    pretrain(Path("run/shards"), Path("pretraining"), settings)
    assert column(Path("pretraining"), "loss") == pytest.approx(losses["pretraining"], abs=1e-5)


def test_tuning_goes_on_with_the_defaults_that_it_began_with(losses):
    for _ in range(2):  # the second time it is finished
        sft("run/model", ["questions.csv"], Path("tuning"), SftSettings(**EXACT, lora={"rank": 2}))
    assert column(Path("tuning"), "loss") == pytest.approx(losses["tuning"], abs=1e-5)


def test_a_recipe_s_run_is_not_trained_again(losses):
    result = run_recipe(load_recipe("recipe.yaml"), Path("run"))
    assert not {"pretrain", "sft", "export"} & set(ran(result))
    assert "The text" in Path("run/report.html").read_text(encoding="utf-8")
    assert "epochs" in look_ahead(load_recipe("recipe.yaml", ["sft.epochs=5"]), Path("run")).due["sft"]
